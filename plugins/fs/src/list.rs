//! `list_files`.

use std::ops::ControlFlow;

use mitten_sdk::workspace::Kind;
use mitten_sdk::{Result, bail, host};

use crate::selection::{Selection, Skipped};
use crate::tree::{Entry, Trees};

/// Room for the closing notes.
const FRAME: usize = 600;

struct Page {
    lines: Vec<String>,
    /// The offset of the next page, if there is one.
    next: Option<usize>,
    skipped: Skipped,
}

pub(crate) fn files(trees: &mut Trees, selection: &Selection, depth: Option<usize>, offset: usize) -> Result<String> {
    if depth == Some(0) {
        bail!("depth starts at 1, which lists the folder's own entries.");
    }
    let mut page = read_page(trees, selection, depth.unwrap_or(usize::MAX), offset)?;
    let mut again = depth.map(|depth| format!("depth={depth} ")).unwrap_or_default();
    let mut note = String::new();
    if page.next.is_some() && depth.is_none() && !selection.is_narrow() && offset == 0 {
        // An overview is worth more than the first folders in full.
        let mut levels = 1;
        page = read_page(trees, selection, levels, 0)?;
        while page.next.is_none()
            && let deeper @ Page { next: None, .. } = read_page(trees, selection, levels + 1, 0)?
            && deeper.lines != page.lines
        {
            (page, levels) = (deeper, levels + 1);
        }
        again = format!("depth={levels} ");
        note = format!("\n[Shown to depth {levels}, as the whole tree does not fit. Narrow it with path or glob.]");
    }
    if let Some(next) = page.next {
        note = format!("\n[There are more. Continue with {again}offset={next}, or narrow it with path or glob.]");
    }
    let listing = if page.lines.is_empty() { "No files.".into() } else { page.lines.join("\n") };
    Ok(listing + &note + &page.skipped.report(page.lines.is_empty()))
}

fn read_page(trees: &mut Trees, selection: &Selection, depth: usize, offset: usize) -> Result<Page> {
    let budget = host::output_budget().saturating_sub(FRAME);
    let (mut lines, mut size, mut seen, mut next) = (Vec::<String>::new(), 0, 0, None);
    let skipped =
        trees.walk(selection, depth, &mut |folder: &str, &mut Entry { ref name, kind, .. }: &mut Entry| {
            let is_wanted = !selection.is_narrow() || kind != Kind::Folder && selection.wants(folder, name, false);
            seen += usize::from(is_wanted);
            if !is_wanted || seen <= offset {
                return ControlFlow::Continue(());
            }
            let path = [folder, name].concat();
            let line = match kind {
                Kind::Folder => format!("{path}/"),
                Kind::Symlink => format!("{path} (link)"),
                Kind::Other => format!("{path} (special)"),
                Kind::File => path.clone(),
            };
            if size + line.len() > budget && !lines.is_empty() {
                next = Some(seen - 1);
                return ControlFlow::Break(());
            }
            // A folder needs no line of its own once something in it has one.
            if let Some(folder) = lines.pop_if(|last| last.ends_with('/') && path.starts_with(last.as_str())) {
                size -= folder.len() + 1;
            }
            size += line.len() + 1;
            lines.push(line);
            ControlFlow::Continue(())
        })?;
    Ok(Page { lines, next, skipped })
}
