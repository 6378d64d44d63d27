//! Configuration in layers: defaults, the file, variables, builder calls.

mod budgets;
mod env;
mod file;
pub(crate) mod outer_run;
mod prices;
mod reader;
mod review;
mod settings;
mod value;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

pub(crate) use settings::{AnySetting, Settings, Source, Storage};

use crate::error::{Error, ErrorKind};
use crate::ledger::{Budget, Identity, PasswordSource, Planned, definition};
use crate::price_entry::{PriceEntry, Selector};
use crate::text::excerpt;

const DEFAULT_FILE: &str = "cycles.toml";
const MAX_PROBLEMS_SHOWN: usize = 20;
const MAX_PROBLEM_LENGTH: usize = 1_000;

#[derive(Clone, Debug, Default)]
pub(crate) struct Config {
    pub(crate) settings: Settings,
    pub(crate) budgets: BTreeMap<Identity, (Planned, Source)>,
    pub(crate) prices: BTreeMap<Selector, (PriceEntry, Source)>,
    /// What `cycles run` charges for a model that has no price.
    #[cfg(feature = "meter")]
    pub(crate) last_resort_price: Option<crate::money::Price>,
    pub(crate) http_client: Option<reqwest::Client>,
    pub(crate) ledger_password: Option<PasswordSource>,
    /// The configuration belongs to a test kit, whose ledger can be scripted to fail.
    pub(crate) is_scripted: bool,
    /// The file that was read.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub(crate) file: Option<PathBuf>,
    /// A ledger file that has moved to the database, and whose journal is to be settled there.
    pub(crate) moved_file: Option<PathBuf>,
    /// Collected so that all problems are reported at once.
    problems: Vec<String>,
    /// The warnings that arose while merging the layers; `review` adds the rest.
    notices: Vec<String>,
}

impl Config {
    /// Loads the defaults, then `file` or the default file, then the variables.
    pub(crate) fn load(file: Option<PathBuf>) -> Self {
        let named =
            file.or_else(|| std::env::var_os(env::FILE).filter(|v| !v.is_empty()).map(Into::into));
        let usual = || Path::new(DEFAULT_FILE).symlink_metadata().ok().map(|_| DEFAULT_FILE.into());
        let mut config = named.or_else(usual).map(Self::from_file).unwrap_or_default();
        env::read(&mut config, std::env::vars_os());
        config
    }

    pub(crate) fn from_file(path: PathBuf) -> Self {
        let mut config = Self::default();
        file::read(&mut config, &path);
        Self { file: Some(path), ..config }
    }

    fn problem(&mut self, place: impl Display, key: &str, problem: impl Display) {
        if !self.has_enough_problems() {
            self.problems.push(format!("{place}: {key}: {problem}"));
        }
    }

    /// No more would be shown, so reading can stop.
    fn has_enough_problems(&self) -> bool {
        self.problems.len() >= MAX_PROBLEMS_SHOWN
    }

    /// Sets a known key from text.
    pub(crate) fn read(&mut self, key: &str, text: &str, source: &Source) {
        let setting = self.settings.all_mut().into_iter().find(|setting| setting.key() == key);
        if let Some(Err(problem)) = setting.map(|setting| setting.read(text, source.clone())) {
            self.problem(source, key, problem);
        }
    }

    pub(crate) fn add_budget(&mut self, budget: Budget, source: &Source) {
        let budget = match Planned::new(budget) {
            Ok(budget) => budget,
            Err(error) => return self.problem(source, "budget", error),
        };
        let (scope, limit) = (definition(&budget), budget.limit);
        let (identity, name) = (budget.identity(), budget.name.clone());
        match self.budgets.insert(identity, (budget, source.clone())) {
            None => {}
            Some((_, first)) if *source != Source::Builder => {
                let problem = match name {
                    Some(name) => format!("the one at {first} is named \"{name}\" too; rename one"),
                    None => format!("{scope} already has one in {}, at {first}; keep one, or give each a `name`", limit.unit),
                };
                self.problem(source, "budget", problem);
            }
            Some((dropped, from)) => self.notices.push(format!(
                "the budget of {} for {scope} ({from}) is not in force: {limit} ({source}) replaces it",
                dropped.limit
            )),
        }
    }

    pub(crate) fn add_price(&mut self, selector: Selector, entry: PriceEntry, source: &Source) {
        let model = selector.to_string();
        match self.prices.insert(selector, (entry, source.clone())) {
            None => {}
            Some((_, first)) if *source != Source::Builder => {
                self.problem(
                    source,
                    "price",
                    format!("{model} already has one, at {first}; keep one"),
                );
            }
            Some((_, from)) => {
                self.notices.push(format!("the price of {model} ({from}) is not in force: one from the builder replaces it"));
            }
        }
    }

    /// Fails if any setting could not be read.
    pub(crate) fn readable(&self) -> Result<(), Error> {
        refuse(&self.problems)
    }
}

fn refuse(problems: &[String]) -> Result<(), Error> {
    let heading = match problems.len() {
        0 => return Ok(()),
        1 => "the configuration has a problem:".to_owned(),
        count @ ..MAX_PROBLEMS_SHOWN => format!("the configuration has {count} problems:"),
        _ => {
            format!("the configuration has at least {MAX_PROBLEMS_SHOWN} problems; the first are:")
        }
    };
    let shown = problems.iter().take(MAX_PROBLEMS_SHOWN);
    let lines = shown.map(|problem| format!("  {}", excerpt(problem, MAX_PROBLEM_LENGTH)));
    Err(Error::of_lines(ErrorKind::InvalidConfig, std::iter::once(heading).chain(lines)))
}
