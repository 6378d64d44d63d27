//! The operations that only read: one reservation, a list of them, and balances.

use std::cmp::Ordering;
use std::time::SystemTime;

use super::books::Books;
use super::finish::expired;
use super::standing::Standing;
use super::store::{Reservation, State};
use crate::error::Error;
use crate::protocol::{
    BalanceQuery, BalanceResponse, Include, Level, Metadata, ReservationDetail,
    ReservationListResponse, ReservationQuery, ReservationStatus, SortBy, SortDirection, limits,
};
use crate::time::unix_ms;

/// The segments that a scope must have, given a filter for each level.
fn segments(filters: [&Option<String>; 6]) -> Vec<String> {
    let set =
        Level::ALL.into_iter().zip(filters).filter_map(|(l, value)| Some((l, value.as_ref()?)));
    set.map(|(level, value)| format!("{}:{}", level.name(), value.to_ascii_lowercase())).collect()
}

fn has_all(scope: &str, segments: &[String]) -> bool {
    segments.iter().all(|wanted| scope.split('/').any(|segment| segment == wanted))
}

/// Cuts one page. The cursor counts the rows before it.
fn page<T>(
    rows: Vec<T>,
    limit: Option<u32>,
    cursor: Option<&str>,
) -> Result<(Vec<T>, Option<String>), Error> {
    let limit = limit.unwrap_or(50);
    limits::within("limit", limit.into(), &limits::PAGE)?;
    let start: usize = cursor
        .map_or(Ok(0), str::parse)
        .map_err(|_| Error::invalid("`cursor` is not one that this ledger gave"))?;
    let end = start.saturating_add(limit as usize);
    let next = (end < rows.len()).then(|| end.to_string());
    Ok((rows.into_iter().take(end).skip(start).collect(), next))
}

/// The time filters of a query, each with the field of `row` that it bounds.
type Window = (Option<SystemTime>, Option<SystemTime>, fn(&ReservationDetail) -> Option<u64>);

fn windows(query: &ReservationQuery) -> [Window; 3] {
    [
        (query.from, query.to, |row| Some(row.created_at_ms)),
        (query.expires_from, query.expires_to, |row| Some(row.expires_at_ms)),
        (query.finalized_from, query.finalized_to, |row| row.finalized_at_ms),
    ]
}

fn passes(row: &ReservationDetail, query: &ReservationQuery) -> bool {
    let in_window = |(from, to, field): Window| {
        from.is_none_or(|from| field(row).is_some_and(|at| at >= unix_ms(from)))
            && to.is_none_or(|to| field(row).is_some_and(|at| at <= unix_ms(to)))
    };
    query.status.is_none_or(|status| status == row.status)
        && (query.idempotency_key.is_none() || query.idempotency_key == row.idempotency_key)
        && windows(query).into_iter().all(in_window)
}

fn compare(a: &ReservationDetail, b: &ReservationDetail, by: SortBy) -> Ordering {
    let order = match by {
        SortBy::ReservationId => Ordering::Equal,
        SortBy::Tenant => a.subject.tenant.cmp(&b.subject.tenant),
        SortBy::ScopePath => a.scope_path.cmp(&b.scope_path),
        SortBy::Status => format!("{:?}", a.status).cmp(&format!("{:?}", b.status)),
        SortBy::Reserved => a.reserved.amount.cmp(&b.reserved.amount),
        SortBy::CreatedAtMs => a.created_at_ms.cmp(&b.created_at_ms),
        SortBy::ExpiresAtMs => a.expires_at_ms.cmp(&b.expires_at_ms),
    };
    order.then_with(|| a.reservation_id.cmp(&b.reservation_id))
}

impl Books<'_> {
    fn detail(&self, reservation: &Reservation) -> ReservationDetail {
        let (request, answer) = (&reservation.created.request, &reservation.created.answer);
        let overdue = reservation.deadline_ms().is_some_and(|deadline| deadline < self.now_ms);
        let (status, finalized_at_ms, commit) = match &reservation.state {
            State::Active if !overdue => (ReservationStatus::Active, None, None),
            State::Active | State::Expired { .. } => (ReservationStatus::Expired, None, None),
            State::Committed { at_ms, by } => {
                (ReservationStatus::Committed, Some(*at_ms), Some(by))
            }
            State::Released { at_ms, .. } => (ReservationStatus::Released, Some(*at_ms), None),
        };
        ReservationDetail {
            reservation_id: reservation.id.to_string(),
            status,
            idempotency_key: Some(request.idempotency_key.clone()),
            subject: request.subject.clone(),
            action: request.action.clone(),
            reserved: request.estimate,
            committed: commit.map(|commit| commit.answer.charged),
            created_at_ms: reservation.created_ms,
            expires_at_ms: reservation.expires_ms,
            finalized_at_ms,
            scope_path: request.subject.scope_path(),
            affected_scopes: answer.affected_scopes.clone(),
            metadata: request.metadata.clone(),
            committed_metadata: commit.map(|c| c.request.metadata.clone()).unwrap_or_default(),
            evidence: None,
        }
    }

    pub(super) fn get(&self, id: &str) -> Result<ReservationDetail, Error> {
        let reservation = self.find(id)?;
        let detail = self.detail(&reservation);
        if detail.status == ReservationStatus::Expired {
            Err(expired(&reservation))
        } else {
            Ok(detail)
        }
    }

    pub(super) fn list(&self, query: &ReservationQuery) -> Result<ReservationListResponse, Error> {
        if windows(query).iter().any(|(from, to, _)| to.is_some() && from > to) {
            return Err(Error::invalid("a time filter starts after it ends"));
        }
        let ReservationQuery { tenant, workspace, app, workflow, agent, toolset, .. } = query;
        let segments = segments([tenant, workspace, app, workflow, agent, toolset]);
        let mut rows: Vec<_> = self.store.reservations()?.iter().map(|r| self.detail(r)).collect();
        rows.retain(|row| has_all(&row.scope_path, &segments) && passes(row, query));
        rows.sort_by(|a, b| compare(a, b, query.sort_by.unwrap_or(SortBy::CreatedAtMs)));
        if query.sort_dir != Some(SortDirection::Asc) {
            rows.reverse();
        }
        let (mut reservations, next_cursor) = page(rows, query.limit, query.cursor.as_deref())?;
        for row in &mut reservations {
            if !query.include.contains(&Include::Metadata) {
                row.metadata = Metadata::new();
            }
            if !query.include.contains(&Include::CommittedMetadata) {
                row.committed_metadata = Metadata::new();
            }
        }
        let has_more = Some(next_cursor.is_some());
        Ok(ReservationListResponse { reservations, next_cursor, has_more })
    }

    pub(super) fn balances(&self, query: &BalanceQuery) -> Result<BalanceResponse, Error> {
        let BalanceQuery { tenant, workspace, app, workflow, agent, toolset, .. } = query;
        let segments = segments([tenant, workspace, app, workflow, agent, toolset]);
        if segments.is_empty() {
            return Err(Error::invalid("a balance query needs a tenant or another level"));
        }
        let mut rows = self.survey()?;
        rows.retain(|row| has_all(&row.scope, &segments));
        let (rows, next_cursor) = page(rows, query.limit, query.cursor.as_deref())?;
        let has_more = Some(next_cursor.is_some());
        let balances = rows.iter().map(Standing::balance).collect();
        Ok(BalanceResponse { balances, next_cursor, has_more })
    }
}
