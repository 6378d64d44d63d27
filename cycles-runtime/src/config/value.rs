//! Reading and showing each type of setting. Files and variables both arrive here as text.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::authority::http::{ApiKey, BaseUrl};
use crate::call::{Mode, OnOutage};
use crate::error::Error;
use crate::ledger::{DatabaseUrl, OnExpiry, Overage, SchemaName};
use crate::money::Usd;
use crate::number;
use crate::protocol::Amount;
use crate::text::excerpt;

/// The Python SDK reads the same variables as seconds, and a unitless number below this probably
/// means seconds.
const MIN_UNITLESS_MS: u64 = 100;

/// A value as someone wrote it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Written<'a> {
    pub(super) text: &'a str,
    /// The base directory for a relative path.
    pub(super) dir: &'a Path,
    pub(super) is_in_file: bool,
}

impl Written<'_> {
    fn unreadable(&self, problem: &str) -> String {
        format!("cannot read {:?}: {problem}", excerpt(self.text, 40))
    }

    fn word<T: Copy>(&self, words: &[(&str, T)], expected: &str) -> Result<T, String> {
        let found = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(self.text));
        found.map(|(_, value)| *value).ok_or_else(|| self.unreadable(expected))
    }
}

pub(super) trait Value: Sized {
    fn read(written: Written<'_>) -> Result<Self, String>;

    /// `None` when it is not set.
    fn show(&self) -> Option<String>;

    /// Returns a warning for a spelling that is accepted but outdated.
    fn remark(_: Written<'_>) -> Option<String> {
        None
    }
}

impl<T: Value> Value for Option<T> {
    fn read(written: Written<'_>) -> Result<Self, String> {
        T::read(written).map(Some)
    }

    fn show(&self) -> Option<String> {
        self.as_ref()?.show()
    }

    fn remark(written: Written<'_>) -> Option<String> {
        T::remark(written)
    }
}

macro_rules! values {
    ($($type:ty: |$written:ident| $read:expr, |$value:ident| $show:expr;)*) => {$(
        impl Value for $type {
            fn read($written: Written<'_>) -> Result<Self, String> {
                $read
            }

            fn show(&self) -> Option<String> {
                let $value = self;
                Some($show.to_string())
            }
        }
    )*};
}

const FLAGS: [(&str, bool); 8] = [
    ("true", true),
    ("false", false),
    ("yes", true),
    ("no", false),
    ("on", true),
    ("off", false),
    ("1", true),
    ("0", false),
];
const MODES: [(&str, Mode); 2] = [("enforce", Mode::Enforce), ("shadow", Mode::Shadow)];
const ON_OUTAGE: [(&str, OnOutage); 2] = [("refuse", OnOutage::Refuse), ("allow", OnOutage::Allow)];

values! {
    String: |written| Ok(written.text.to_owned()), |text| text;
    bool: |written| written.word(&FLAGS, "write true or false"), |flag| flag;
    Mode: |written| written.word(&MODES, "write \"enforce\" or \"shadow\""),
        |mode| MODES.iter().find(|row| row.1 == *mode)?.0;
    OnOutage: |written| written.word(&ON_OUTAGE, "write \"refuse\" or \"allow\""),
        |choice| ON_OUTAGE.iter().find(|row| row.1 == *choice)?.0;
    Overage: |written| written.word(&Overage::WORDS, "write \"charge_in_full\" or \"allow_if_available\""),
        |overage| Overage::WORDS.iter().find(|row| row.1 == *overage)?.0;
    OnExpiry: |written| written.word(&OnExpiry::WORDS, "write \"release\" or \"charge\""),
        |choice| OnExpiry::WORDS.iter().find(|row| row.1 == *choice)?.0;
    Amount: |written| written.text.parse().map_err(|e: Error| e.to_string()), |amount| amount;
    u64: |written| number::count(written.text).map_err(|p| written.unreadable(p)), |count| count;
    f64: |written| written.text.parse().map_err(|_| written.unreadable("write a number, as in 1.5")),
        |factor| factor;
    Usd: |written| written.text.parse().map_err(|e: Error| e.to_string()), |usd| usd;
    BaseUrl: |written| Self::new(written.text).map_err(str::to_owned), |url| url.written();
    ApiKey: |written| Self::new(written.text).map_err(str::to_owned), |_key| "set, and not shown";
    DatabaseUrl: |written| database_url(written), |url| url;
    SchemaName: |written| Self::new(written.text).map_err(|p| written.unreadable(p)), |name| name.as_str();
    PathBuf: |written| path(written), |path| path.display();
}

/// Reads `enforce` or `shadow`, in any letter case.
impl std::str::FromStr for Mode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::read(Written { text: text.trim(), dir: Path::new(""), is_in_file: false })
            .map_err(Error::invalid)
    }
}

fn path(written: Written<'_>) -> Result<PathBuf, String> {
    if written.text.is_empty() {
        return Err("the path is empty".to_owned());
    }
    match Path::new(written.text).strip_prefix("~") {
        Ok(rest) => {
            Ok(std::env::home_dir().ok_or("there is no home directory for `~`")?.join(rest))
        }
        Err(_) => Ok(written.dir.join(written.text)),
    }
}

fn database_url(written: Written<'_>) -> Result<DatabaseUrl, String> {
    let url = DatabaseUrl::new(written.text)?;
    if written.is_in_file && url.has_password() {
        return Err("a password never comes from a file; remove it here, and set PGPASSWORD or CYCLES_LEDGER_URL".to_owned());
    }
    Ok(url)
}

fn is_unitless(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_digit() || "._".contains(c))
}

impl Value for Duration {
    fn read(written: Written<'_>) -> Result<Self, String> {
        let text = written.text;
        if is_unitless(text) {
            let ms = number::count(text).ok().filter(|&ms| ms >= MIN_UNITLESS_MS);
            return ms.map(Self::from_millis).ok_or_else(|| {
                written.unreadable(&format!(
                    "the TypeScript and Rust SDKs read it as milliseconds and the Python SDK as \
                     seconds; write \"{text}ms\" or \"{text}s\""
                ))
            });
        }
        // Lower case also keeps "10M" from meaning ten months.
        humantime::parse_duration(&text.to_lowercase()).map_err(|_| {
            written.unreadable("write a number and its unit, as in \"500ms\", \"2s\" or \"1.5h\"")
        })
    }

    fn show(&self) -> Option<String> {
        // Show long durations in days, since months have no fixed length.
        let days = self.as_secs() / 86_400;
        let is_days = days > 30 && *self == Self::from_secs(days * 86_400);
        Some(if is_days {
            format!("{days}days")
        } else {
            humantime::format_duration(*self).to_string()
        })
    }

    fn remark(written: Written<'_>) -> Option<String> {
        let taken = Self::read(written).ok().filter(|_| is_unitless(written.text))?.show()?;
        let text = written.text;
        Some(format!("{text} has no unit, and is taken as {text} milliseconds; write \"{taken}\""))
    }
}
