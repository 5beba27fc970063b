//! Replays a terminal's output to see what is on its screen.

use mitten_sdk::Result;
use mitten_sdk::process::Size;

use crate::lines::Source;

/// A program redraws its screen far more often than this.
const REPLAYED: u32 = 1 << 20;

pub(crate) struct Screen {
    pub text: String,
    /// A program such as an editor has taken the terminal over.
    pub is_full_screen: bool,
}

pub(crate) fn render(source: &dyn Source, written: u64, Size { rows, columns }: Size) -> Result<Screen> {
    let (mut terminal, mut offset) =
        (vt100::Parser::new(rows.try_into()?, columns.try_into()?, 0), written.saturating_sub(REPLAYED.into()));
    while offset < written {
        let chunk = source.read(offset, REPLAYED)?;
        terminal.process(&chunk.bytes);
        offset = chunk.offset + (chunk.bytes.len() as u64).max(1);
    }
    let screen = terminal.screen();
    let lines: Vec<_> = screen.rows(0, columns).map(|row| row.trim_end().to_owned()).collect();
    let (row, column) = screen.cursor_position();
    let text = format!(
        "[screen {columns}x{rows}, cursor at row {} column {}]\n{}",
        row + 1,
        column + 1,
        lines.join("\n").trim_end()
    );
    Ok(Screen { text, is_full_screen: screen.alternate_screen() })
}
