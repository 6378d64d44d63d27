//! Points a program at the proxy, through its variables and its arguments.

use std::env;
use std::ffi::OsString;
use std::process::Command;

use super::warnings::Warnings;
use crate::config::{Config, outer_run};
use crate::error::Error;
use crate::meter::{Meter, Proxy};
use crate::text::{excerpt, printable};

struct Provider {
    /// The provider's SDKs read the first variable. An unset one uses the upstream of one that is
    /// set.
    variables: &'static [&'static str],
    usual_upstream: &'static str,
}

const PROVIDERS: [Provider; 3] = [
    Provider {
        variables: &["OPENAI_BASE_URL", "OPENAI_API_BASE"],
        usual_upstream: "https://api.openai.com/v1",
    },
    Provider { variables: &["ANTHROPIC_BASE_URL"], usual_upstream: "https://api.anthropic.com" },
    Provider {
        variables: &["GOOGLE_GEMINI_BASE_URL"],
        usual_upstream: "https://generativelanguage.googleapis.com",
    },
];

const HTTP_PROXY_VARIABLES: [&str; 6] =
    ["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"];
const NO_PROXY_VARIABLES: [&str; 2] = ["no_proxy", "NO_PROXY"];

/// The proxy of each variable.
pub(super) struct BaseUrls(Vec<(&'static str, Proxy)>);

/// A blank value counts as none.
fn value_of(variable: &str) -> Option<String> {
    let value = env::var_os(variable)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

/// The first of `variables` that is set, with its value.
fn first_set<'a>(variables: impl IntoIterator<Item = &'a &'a str>) -> Option<(&'a str, String)> {
    variables.into_iter().find_map(|&variable| Some((variable, value_of(variable)?)))
}

fn placeholder(variable: &str) -> String {
    format!("{{{}}}", variable.to_lowercase())
}

/// The variables that the providers' own SDKs read, for a message.
pub(super) fn main_variables() -> String {
    PROVIDERS.map(|provider| provider.variables[0]).join(", ")
}

/// Finds text in `argument` that looks like a placeholder.
fn placeholder_in(argument: &str) -> Option<&str> {
    let is_name = |name: &&str| {
        name.to_ascii_lowercase().ends_with("base_url")
            && name.chars().all(|c| c.is_ascii_alphabetic() || c == '_')
    };
    // A shell's `${NAME}` is not a placeholder.
    let opened = argument.match_indices('{').filter(|(at, _)| !argument[..*at].ends_with('$'));
    opened.filter_map(|(at, _)| Some(argument[at + 1..].split_once('}')?.0)).find(is_name)
}

/// A client would otherwise send its key to the network's HTTP proxy, which cannot reach ours.
fn keep_loopback_direct(command: &mut Command) {
    if first_set(&HTTP_PROXY_VARIABLES).is_none() {
        return;
    }
    for variable in NO_PROXY_VARIABLES {
        let hosts = match first_set([&variable].into_iter().chain(&NO_PROXY_VARIABLES)) {
            Some((_, hosts)) if hosts == "*" => hosts,
            Some((_, hosts)) => format!("{hosts},127.0.0.1"),
            None => "127.0.0.1".to_owned(),
        };
        command.env(variable, hosts);
    }
}

impl BaseUrls {
    pub(super) fn open(meter: &Meter) -> Result<Self, Error> {
        let mut proxies = Vec::new();
        for Provider { variables, usual_upstream } in PROVIDERS {
            for variable in variables {
                let proxy = match first_set([variable].into_iter().chain(variables)) {
                    Some((source, upstream)) => meter
                        .proxy(upstream)
                        .map_err(|error| Error::new(error.kind(), format!("{source}: {error}")))?,
                    None => meter.proxy(usual_upstream)?,
                };
                proxies.push((*variable, proxy));
            }
        }
        Ok(Self(proxies))
    }

    fn fill_in(&self, argument: &OsString, warnings: &Warnings) -> OsString {
        let Some(text) = argument.to_str() else { return argument.clone() };
        let filled = self.0.iter().fold(text.to_owned(), |text, (variable, proxy)| {
            text.replace(&placeholder(variable), proxy.url())
        });
        if let Some(name) = placeholder_in(&filled) {
            let known: Vec<_> = self.0.iter().map(|(variable, _)| placeholder(variable)).collect();
            let (name, known) = (printable(&excerpt(name, 40)), known.join(", "));
            warnings
                .add(&format!("{{{name}}} is not replaced; the known placeholders are {known}"));
        }
        filled.into()
    }

    /// `words` are the program and its arguments.
    pub(super) fn command(
        &self,
        words: &[OsString],
        config: &Config,
        warnings: &Warnings,
    ) -> Command {
        let mut words = words.iter();
        let mut command = Command::new(words.next().cloned().unwrap_or_default());
        command.args(words.map(|argument| self.fill_in(argument, warnings)));
        command.envs(self.0.iter().map(|(variable, proxy)| (variable, proxy.url())));
        if let Some((_, proxy)) = self.0.first() {
            command.env(outer_run::VARIABLE, config.describe_run(proxy.port()));
        }
        keep_loopback_direct(&mut command);
        command
    }
}
