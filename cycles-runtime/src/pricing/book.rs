//! The prices in use at one time, with a cache of what has been looked up in them.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use foldhash::HashMap;

use super::card::RateCard;
use super::entries::Entries;
use super::lists::{PriceList, bundled};
use super::model::{Model, Seller, Service};
use super::resolve::Resolver;
use crate::ledger::timestamp;
use crate::sync::lock;
use crate::text::printable;
use crate::time::unix_ms;

const MAX_CACHED: usize = 1_000;
/// After this many days, a model that is missing is likely to be newer than the prices.
const DAYS_UNTIL_OLD: u64 = 60;

/// Prices change with the date and the time of day, so a card is valid for one minute.
#[derive(Debug)]
struct CachedCard {
    seller: Seller,
    service: Service,
    minute: u64,
    card: Option<Arc<RateCard>>,
}

/// Looking up a host or a model takes longer than the rest of a call, so results are cached.
#[derive(Debug, Default)]
struct Cache {
    providers_by_url: HashMap<String, Option<Arc<str>>>,
    cards_by_model: HashMap<String, Vec<CachedCard>>,
    card_count: usize,
}

/// The file of `meter.price_data`, as it was when it was read.
#[derive(Debug)]
pub(super) struct PriceFile {
    pub(super) path: PathBuf,
    pub(super) modified: SystemTime,
    pub(super) lists: Vec<PriceList>,
}

#[derive(Debug)]
pub(crate) struct PriceBook {
    pub(super) entries: Arc<Entries>,
    /// The file's lists, followed by the bundled list.
    pub(super) lists: Vec<PriceList>,
    pub(super) file: Option<(PathBuf, SystemTime)>,
    cache: Mutex<Cache>,
}

fn days_between(earlier: SystemTime, now: SystemTime) -> u64 {
    now.duration_since(earlier).unwrap_or_default().as_secs() / 86_400
}

fn date_and_age(time: SystemTime, now: SystemTime) -> (String, u64) {
    (timestamp(unix_ms(time)).strftime("%Y-%m-%d").to_string(), days_between(time, now))
}

pub(super) fn describe_bundled(now: SystemTime) -> String {
    let (date, days) = date_and_age(bundled::earliest_date(), now);
    if bundled::is_newer() {
        format!("bundled, newer than {date}, at most {days} days old")
    } else {
        format!("bundled, as of {date}, {days} days old")
    }
}

impl PriceBook {
    pub(super) fn new(entries: Arc<Entries>, file: Option<PriceFile>) -> Self {
        let (mut lists, file) = match file {
            Some(PriceFile { path, modified, lists }) => (lists, Some((path, modified))),
            None => (Vec::new(), None),
        };
        lists.push(PriceList::Bundled);
        Self { entries, lists, file, cache: Mutex::default() }
    }

    /// The source and the age of the newest list.
    pub(super) fn describe_lists(&self, now: SystemTime) -> String {
        let Some((path, modified)) = &self.file else { return describe_bundled(now) };
        let (date, days) = date_and_age(*modified, now);
        format!("{}, as of {date}, {days} days old", path.display())
    }

    pub(crate) fn describe(&self, now: SystemTime) -> String {
        match self.entries.own.len() {
            0 => self.describe_lists(now),
            own => format!("{}; {own} of your own", self.describe_lists(now)),
        }
    }

    pub(crate) fn is_old(&self, now: SystemTime) -> bool {
        let newest = self.file.as_ref().map_or_else(bundled::earliest_date, |file| file.1);
        days_between(newest, now) > DAYS_UNTIL_OLD
    }

    /// Returns advice for a user whose model is missing, if the prices are old.
    pub(crate) fn advice_if_old(&self, now: SystemTime) -> Option<String> {
        self.is_old(now).then(|| {
            let setting = if self.file.is_some() { "" } else { "set meter.price_data and " };
            let lists = printable(&self.describe_lists(now));
            format!("The prices in use may be out of date ({lists}): {setting}run `cycles prices update`.")
        })
    }

    /// Whether a list has a model of this name, at any host.
    pub(crate) fn is_sold_anywhere(&self, name: &str) -> bool {
        self.lists.iter().any(|list| list.mentions(&name.to_lowercase()))
    }

    /// Returns a warning for each entry whose `like` names a model that no source has.
    pub(crate) fn notices(&self) -> Vec<String> {
        let now = SystemTime::now();
        let is_known = |like: &str, own_name: &str| {
            let at_vendor =
                Model { name: like, seller: &Seller::default(), service: Service::default() };
            let no_entries = Entries::default();
            let resolver = Resolver { entries: &no_entries, lists: &self.lists, at: now, depth: 0 };
            like.contains('*')
                || (like != own_name
                    && self.entries.own.iter().any(|own| own.selector.model == like))
                || resolver.card(&at_vendor).is_some()
                || self.is_sold_anywhere(like)
        };
        let unknown = self.entries.own.iter().filter_map(|own| {
            let like =
                own.entry.like.as_ref().filter(|like| !is_known(like, &own.selector.model))?;
            Some(format!(
                "the price of {} ({}) is not in force: it is like {like:?}, which has no price",
                own.selector, own.place
            ))
        });
        unknown.collect()
    }

    /// The id in genai-prices of the provider whose API is at this host and path.
    pub(crate) fn provider_at(&self, host: &str, path: &str) -> Option<Arc<str>> {
        // Some routers name the provider in the path, always within this prefix.
        let slashes = memchr::memchr_iter(b'/', path.as_bytes());
        let path_length = slashes.map(|at| at + 1).nth(5).unwrap_or(path.len());
        let url = ["https://", host, &path[..path_length]].concat();
        if let Some(known) = lock(&self.cache).providers_by_url.get(&url) {
            return known.clone();
        }
        let found: Option<Arc<str>> =
            self.lists.iter().find_map(|list| list.provider_at(&url)).map(Into::into);
        let providers = &mut lock(&self.cache).providers_by_url;
        if providers.len() >= MAX_CACHED {
            providers.clear();
        }
        providers.insert(url, found.clone());
        found
    }

    /// `None` if the model has no price.
    pub(crate) fn card(&self, model: &Model<'_>, at: SystemTime) -> Option<Arc<RateCard>> {
        let minute = unix_ms(at) / 60_000;
        let fits = |cached: &&CachedCard| {
            cached.minute == minute
                && cached.service == model.service
                && cached.seller == *model.seller
        };
        if let Some(cards) = lock(&self.cache).cards_by_model.get(model.name)
            && let Some(cached) = cards.iter().rfind(fits)
        {
            return cached.card.clone();
        }
        let resolver = Resolver { entries: &self.entries, lists: &self.lists, at, depth: 0 };
        let in_lower_case = Model { name: &model.name.to_lowercase(), ..*model };
        let last_resort =
            || Some(resolver.last_resort_card(&in_lower_case, self.entries.last_resort?));
        let card = resolver.card(&in_lower_case).or_else(last_resort).map(Arc::new);
        let mut cache = lock(&self.cache);
        if cache.card_count >= MAX_CACHED {
            cache.cards_by_model.clear();
            cache.card_count = 0;
        }
        cache.card_count += 1;
        cache.cards_by_model.entry(model.name.to_owned()).or_default().push(CachedCard {
            seller: model.seller.clone(),
            service: model.service,
            minute,
            card: card.clone(),
        });
        card
    }
}
