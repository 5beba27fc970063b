//! The `*** Begin Patch` form.

use mitten_sdk::{Result, bail};

use super::FilePatch;
use super::hunk::Hunk;

pub(super) fn opens(line: &str) -> bool {
    line.trim() == "*** Begin Patch"
}

/// Parses what follows the opening line, which is `lines[opening]`.
pub(super) fn parse<'a>(lines: &[&'a str], opening: usize) -> Result<Vec<FilePatch<'a>>> {
    let mut files: Vec<FilePatch<'a>> = Vec::new();
    for (index, &line) in lines.iter().enumerate().skip(opening + 1) {
        let path = |marker: &str| line.strip_prefix(marker).map(|path| path.trim().to_owned());
        let next = || lines[index..].iter().find(|line| !line.is_empty());
        if line.trim_end() == "*** End Patch" {
            let is_marker = |line: &&str| line.starts_with("*** ") && line.trim_end() != "*** End Patch";
            match lines[index..].iter().position(is_marker).map(|at| index + at) {
                Some(another) if opens(lines[another]) => files.extend(parse(lines, another)?),
                Some(stray) => bail!("Line {} of the patch comes after \"*** End Patch\".", stray + 1),
                None => {}
            }
            return Ok(files);
        } else if let to @ Some(_) = path("*** Add File:") {
            files.push(FilePatch { to, ..FilePatch::default() });
        } else if let from @ Some(_) = path("*** Delete File:") {
            files.push(FilePatch { from, ..FilePatch::default() });
        } else if let from @ Some(_) = path("*** Update File:") {
            files.push(FilePatch { to: from.clone(), from, ..FilePatch::default() });
        } else if line.is_empty() && next().is_some_and(|next| next.starts_with("***") || next.starts_with("@@")) {
            // A blank line before a marker only separates.
        } else if !files.last_mut().is_some_and(|file| file.to.is_some() && add_line(file, line)) {
            bail!(
                "Line {} of the patch is not understood: {line:.80}\nAfter \"*** Add File: PATH\" or \"*** Update File: \
                 PATH\", each line starts with \"@@\", \"+\", \"-\" or a space.",
                index + 1
            );
        }
    }
    bail!("The patch has no \"*** End Patch\" line, so it may have been cut off.")
}

fn add_line<'a>(file: &mut FilePatch<'a>, line: &'a str) -> bool {
    if let Some(to) = line.strip_prefix("*** Move to:") {
        file.to = Some(to.trim().into());
        return file.from.is_some();
    }
    let header = line.strip_prefix("@@").map(str::trim);
    if file.hunks.last().is_none_or(|last| header.is_some() && !last.lines.is_empty()) {
        file.hunks.push(Hunk::default());
    }
    let Some(hunk) = file.hunks.last_mut() else { return false };
    match header {
        Some("" | "@@") => {}
        Some(anchor) => match super::unified::Header::parse(line) {
            Some(header) => hunk.position = Some(header.position),
            None => hunk.anchors.push(anchor.trim_end_matches("@@")),
        },
        None if line.trim_end() == "*** End of File" => hunk.at_end = true,
        None => return hunk.push(line),
    }
    true
}
