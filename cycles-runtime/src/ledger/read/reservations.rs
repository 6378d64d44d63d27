//! Gets and lists reservations.

use std::collections::BTreeMap;
use std::time::SystemTime;

use super::{Reader, STEP, page_size, read_cursor, segments, write_cursor};
use crate::error::Error;
use crate::ledger::rows::{KEEP_FINISHED_MS, Reservation, State};
use crate::ledger::rules::{expired, not_found};
use crate::ledger::scope::has_segments;
use crate::protocol::{
    Amount, Include, Metadata, ReservationDetail, ReservationListResponse, ReservationQuery,
    ReservationStatus, SortBy, SortDirection, scopes,
};
use crate::time::unix_ms;

/// A position in creation order: a time, and the store's sequence number.
pub(in crate::ledger) type Position = (u64, u64);

/// One step through the reservations, in the order of creation.
pub(in crate::ledger) struct Scan<'a> {
    pub(in crate::ledger) after: Option<Position>,
    pub(in crate::ledger) newest_first: bool,
    pub(in crate::ledger) most: usize,
    /// A hint that only reservations with this idempotency key are wanted. A store may ignore it.
    #[cfg_attr(not(any(feature = "sqlite", feature = "postgres")), expect(dead_code))]
    pub(in crate::ledger) key: Option<&'a str>,
}

/// The fields of a reservation that a list filters and sorts by.
pub(in crate::ledger) struct Summary<'a> {
    pub(in crate::ledger) position: Position,
    pub(in crate::ledger) id: &'a str,
    pub(in crate::ledger) key: &'a str,
    pub(in crate::ledger) scope_path: &'a str,
    pub(in crate::ledger) status: ReservationStatus,
    pub(in crate::ledger) amount: u64,
    pub(in crate::ledger) expires_ms: u64,
    pub(in crate::ledger) deadline_ms: Option<u64>,
    pub(in crate::ledger) finished_ms: Option<u64>,
}

impl Reservation {
    pub(in crate::ledger) fn summary(&self) -> Summary<'_> {
        Summary {
            position: (self.created_ms, self.seq.unwrap_or(0)),
            id: &self.id,
            key: &self.request.idempotency_key,
            scope_path: &self.scope_path,
            status: self.status(),
            amount: self.request.estimate.amount,
            expires_ms: self.expires_ms,
            deadline_ms: self.deadline_ms(),
            finished_ms: self.finished_ms(),
        }
    }
}

/// A row's sort key in a list: its text or its number, and then its creation order.
type Rank = (String, u64, Position);

impl Summary<'_> {
    fn status_at(&self, now_ms: u64) -> ReservationStatus {
        if self.deadline_ms.is_some_and(|at| at < now_ms) {
            ReservationStatus::Expired
        } else {
            self.status
        }
    }

    fn finalized_ms(&self) -> Option<u64> {
        self.finished_ms.filter(|_| self.status != ReservationStatus::Expired)
    }

    fn is_forgotten(&self, now_ms: u64) -> bool {
        self.finished_ms.is_some_and(|at| at + KEEP_FINISHED_MS < now_ms)
    }

    fn passes(&self, query: &ReservationQuery, filter: &[String], now_ms: u64) -> bool {
        let times = [Some(self.position.0), Some(self.expires_ms), self.finalized_ms()];
        let is_within =
            |((from, to), at): ((Option<SystemTime>, Option<SystemTime>), Option<u64>)| {
                from.is_none_or(|from| at.is_some_and(|at| at >= unix_ms(from)))
                    && to.is_none_or(|to| at.is_some_and(|at| at <= unix_ms(to)))
            };
        !self.is_forgotten(now_ms)
            && query.status.is_none_or(|status| status == self.status_at(now_ms))
            && query.idempotency_key.as_ref().is_none_or(|key| key == self.key)
            && has_segments(self.scope_path, filter)
            && ranges(query).into_iter().zip(times).all(is_within)
    }

    fn rank(&self, by: SortBy, now_ms: u64) -> Rank {
        let tenant = self.scope_path.strip_prefix("tenant:").and_then(|it| it.split('/').next());
        let (text, number) = match by {
            SortBy::ReservationId => (self.id.to_owned(), 0),
            SortBy::Tenant => (tenant.unwrap_or_default().to_owned(), 0),
            SortBy::ScopePath => (self.scope_path.to_owned(), 0),
            SortBy::Status => (format!("{:?}", self.status_at(now_ms)), 0),
            SortBy::Reserved => (String::new(), self.amount),
            SortBy::CreatedAtMs => (String::new(), 0),
            SortBy::ExpiresAtMs => (String::new(), self.expires_ms),
        };
        (text, number, self.position)
    }
}

/// Returns the query's bounds on the creation, expiry and finalization times.
fn ranges(query: &ReservationQuery) -> [(Option<SystemTime>, Option<SystemTime>); 3] {
    [
        (query.from, query.to),
        (query.expires_from, query.expires_to),
        (query.finalized_from, query.finalized_to),
    ]
}

impl Reader<'_> {
    fn detail(&self, reservation: &Reservation) -> ReservationDetail {
        let (request, summary) = (&reservation.request, reservation.summary());
        let commit = match &reservation.state {
            State::Committed { request, charged, .. } => Some((request, *charged)),
            _ => None,
        };
        ReservationDetail {
            reservation_id: reservation.id.to_string(),
            status: summary.status_at(self.now_ms),
            idempotency_key: Some(request.idempotency_key.clone()),
            subject: request.subject.clone(),
            action: request.action.clone(),
            reserved: request.estimate,
            committed: commit.map(|(_, charged)| Amount::new(request.estimate.unit, charged)),
            created_at_ms: reservation.created_ms,
            expires_at_ms: reservation.expires_ms,
            finalized_at_ms: summary.finalized_ms(),
            scope_path: reservation.scope_path.to_string(),
            affected_scopes: scopes(&reservation.scope_path).map(str::to_owned).collect(),
            metadata: request.metadata.clone(),
            committed_metadata: commit
                .map(|(commit, _)| commit.metadata.clone())
                .unwrap_or_default(),
            evidence: None,
        }
    }

    pub(in crate::ledger) fn get(&self, id: &str) -> Result<ReservationDetail, Error> {
        let found = self.view.reservation(id)?.filter(|it| !it.summary().is_forgotten(self.now_ms));
        let detail = self.detail(&found.ok_or_else(|| not_found(id))?);
        if detail.status == ReservationStatus::Expired {
            return Err(expired(id).with_detail("reserved", detail.reserved.amount));
        }
        Ok(detail)
    }

    /// Returns the ids of the first `size` rows after the cursor, in list order.
    ///
    /// Only creation order is indexed. Any other order scans every retained reservation.
    fn choose(&self, query: &ReservationQuery, size: usize) -> Result<Vec<(Rank, String)>, Error> {
        let ReservationQuery { tenant, workspace, app, workflow, agent, toolset, .. } = query;
        let filter = segments([tenant, workspace, app, workflow, agent, toolset]);
        let by = query.sort_by.unwrap_or(SortBy::CreatedAtMs);
        let (is_indexed, descends) =
            (by == SortBy::CreatedAtMs, query.sort_dir != Some(SortDirection::Asc));
        let cursor: Option<Rank> = read_cursor(query.cursor.as_deref())?;
        let mut scan = Scan {
            after: cursor.as_ref().filter(|_| is_indexed).map(|rank| rank.2),
            newest_first: descends,
            most: if is_indexed { size } else { STEP },
            key: query.idempotency_key.as_deref(),
        };
        let mut chosen = BTreeMap::new();
        loop {
            let (mut seen, mut last) = (0, None);
            self.view.reservations(&scan, &mut |row| {
                (seen, last) = (seen + 1, Some(row.position));
                let Some(rank) =
                    row.passes(query, &filter, self.now_ms).then(|| row.rank(by, self.now_ms))
                else {
                    return;
                };
                let follows = |other: &Rank| if descends { rank < *other } else { rank > *other };
                let worst =
                    if descends { chosen.first_key_value() } else { chosen.last_key_value() };
                let is_too_late =
                    chosen.len() == size && worst.is_some_and(|(worst, _)| follows(worst));
                if cursor.as_ref().is_none_or(follows) && !is_too_late {
                    chosen.insert(rank, row.id.to_owned());
                }
                if chosen.len() > size {
                    drop(if descends { chosen.pop_first() } else { chosen.pop_last() });
                }
            })?;
            if seen < scan.most || (is_indexed && chosen.len() == size) {
                let chosen = chosen.into_iter();
                return Ok(if descends { chosen.rev().collect() } else { chosen.collect() });
            }
            (scan.after, scan.most) = (last, STEP);
        }
    }

    pub(in crate::ledger) fn list(
        &self,
        query: &ReservationQuery,
    ) -> Result<ReservationListResponse, Error> {
        if ranges(query).iter().any(|(from, to)| to.is_some() && from > to) {
            return Err(Error::invalid("a time filter starts after it ends"));
        }
        let size = page_size(query.limit)?;
        let mut chosen = self.choose(query, size + 1)?;
        let has_more = chosen.len() > size;
        chosen.truncate(size);
        let mut reservations = Vec::with_capacity(chosen.len());
        for (_, id) in &chosen {
            reservations.extend(self.view.reservation(id)?.map(|it| self.detail(&it)));
        }
        for row in &mut reservations {
            if !query.include.contains(&Include::Metadata) {
                row.metadata = Metadata::new();
            }
            if !query.include.contains(&Include::CommittedMetadata) {
                row.committed_metadata = Metadata::new();
            }
        }
        let next_cursor = chosen.last().filter(|_| has_more).map(|(rank, _)| write_cursor(rank));
        Ok(ReservationListResponse { reservations, next_cursor, has_more: Some(has_more) })
    }
}
