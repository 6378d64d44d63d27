//! `--watch`: redraws a page until the command is interrupted.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use terminal_size::{Height, Width, terminal_size};

use super::print_line;
use super::table::cut;
use crate::error::Error;
use crate::text::printable;

const MIN_INTERVAL: Duration = Duration::from_millis(100);
const GO_HOME: &str = "\x1b[H";
const CLEAR_SCREEN: &str = "\x1b[2J";
const CLEAR_LINE: &str = "\x1b[2K";
const CLEAR_BELOW: &str = "\x1b[J";

#[derive(Clone, Copy, Debug, clap::Args)]
pub(super) struct Watch {
    /// Redraw every 2 seconds, or at another interval, as in --watch=10s
    #[arg(long = "watch", id = "watch", value_name = "INTERVAL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "2s", value_parser = interval)]
    interval: Option<Duration>,
}

fn interval(typed: &str) -> Result<Duration, &'static str> {
    let interval = humantime::parse_duration(typed).ok().filter(|it| *it >= MIN_INTERVAL);
    interval.ok_or("write a time of at least 100ms, as in 5s")
}

/// Truncates the page to the screen and draws it over the last one, without clearing, to avoid
/// flicker.
fn frame(heading: &str, page: &str, columns: usize, rows: usize) -> String {
    let mut lines: Vec<String> =
        [heading].into_iter().chain(page.lines()).map(|it| cut(it, columns)).collect();
    // The last row is the cursor's, so that the screen never scrolls.
    let room = rows.saturating_sub(1).max(2);
    if lines.len() > room {
        let hidden = lines.split_off(room - 1).len();
        lines.push(cut(&format!("({hidden} more lines)"), columns));
    }
    let lines = lines.iter().flat_map(|line| [CLEAR_LINE, line, "\n"]);
    [GO_HOME].into_iter().chain(lines).chain([CLEAR_BELOW]).collect()
}

impl Watch {
    /// Prints `page` once, or repeatedly with `--watch`. After the first page, an error is shown in
    /// place of the page.
    pub(super) async fn show(
        self,
        page: impl AsyncFn() -> Result<String, Error>,
    ) -> Result<(), Error> {
        let mut text = page().await?;
        let Some(interval) = self.interval else {
            print_line(text);
            return Ok(());
        };
        let mut before = CLEAR_SCREEN;
        loop {
            let screen = terminal_size().filter(|_| std::io::stdout().is_terminal());
            let output = if let Some((Width(columns), Height(rows))) = screen {
                let heading = format!(
                    "Every {}, last at {}. Ctrl-C stops.",
                    humantime::format_duration(interval),
                    jiff::Timestamp::now().strftime("%H:%M:%S UTC")
                );
                [std::mem::take(&mut before), &frame(&heading, &text, columns.into(), rows.into())]
                    .concat()
            } else {
                text + "\n"
            };
            let mut stdout = std::io::stdout();
            if stdout.write_all(output.as_bytes()).and_then(|()| stdout.flush()).is_err() {
                return Ok(());
            }
            tokio::time::sleep(interval).await;
            text = page()
                .await
                .unwrap_or_else(|error| super::wrap_rows(printable(&format!("cycles: {error}"))));
        }
    }
}
