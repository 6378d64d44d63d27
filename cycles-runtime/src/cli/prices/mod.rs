//! `cycles prices`: shows a model's rates, and brings the price lists up to date.

mod update;

use std::path::PathBuf;
use std::time::SystemTime;

use clap::{Args, Subcommand};
use etcetera::BaseStrategy;

use super::{print_line, print_wrapped};
use crate::client::prices::{PricesNow, load};
use crate::config::Config;
use crate::error::Error;
use crate::meter::find_card;
use crate::pricing::ServiceTier;
use crate::text::printable;

#[derive(Debug, Args)]
pub(super) struct Options {
    #[command(subcommand)]
    command: Option<Command>,
    /// The model, as a request names it [default: show where prices come from]
    model: Option<String>,
    /// Show the price at this host or base URL, such as api.groq.com [default: the model's vendor]
    #[arg(long, requires = "model")]
    host: Option<String>,
    /// Show the price in this tier: flex, priority, fast or ultrafast
    #[arg(long, requires = "model", value_parser = ServiceTier::parse)]
    tier: Option<ServiceTier>,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Fetch the price lists and replace the meter.price_data file; exit with 1 on a bad download
    Update {
        /// Read a list from this source instead of LiteLLM and genai-prices. Can be repeated
        #[arg(long, value_name = "URL or FILE")]
        from: Vec<String>,
    },
}

/// The command's own cache of prices. Programs do not read this file.
fn cached_file() -> Option<PathBuf> {
    Some(etcetera::choose_base_strategy().ok()?.cache_dir().join("cycles").join("prices.json"))
}

pub(super) async fn run(config: &Config, options: Options) -> Result<(), Error> {
    config.readable()?;
    match (&options.command, &options.model) {
        (Some(Command::Update { from }), None) => update::update(config, from).await,
        (Some(_), Some(_)) => Err(Error::invalid("give a model or `update`, and not both")),
        (None, _) => show(config, &options),
    }
}

fn show(config: &Config, options: &Options) -> Result<(), Error> {
    let cached = || cached_file().filter(|path| config.file.is_none() && path.exists());
    let file = config.settings.price_data.value.clone().or_else(cached);
    let prices = PricesNow { book: load(config, file.as_deref())?.latest(), at: SystemTime::now() };
    let PricesNow { book, at } = &prices;
    for notice in book.notices() {
        print_wrapped(printable(&format!("notice: {notice}")));
    }
    let Some(model) = &options.model else {
        print_line(printable(&format!("Prices: {}", book.describe(*at))));
        return Ok(());
    };
    let tier = options.tier.unwrap_or_default();
    let card = find_card(&prices, options.host.as_deref(), model, tier).map_err(|error| {
        if options.host.is_none() && book.is_sold_anywhere(model) {
            return error.with_note("some hosts have a price for it, so try --host");
        }
        error
    })?;
    print_line(printable(&format!("{model}, in the {} tier:", tier.name())));
    for line in book.describe_card(&card, *at) {
        print_line(printable(&line));
    }
    for gap in &card.gaps {
        print_line(format!("notice: {}", gap.warning("")));
    }
    Ok(())
}
