//! Cohere's reranking, which Voyage, Jina and the routers copy.

use super::{Certainty, ModelRequest, WireFormat, cohere, reported_cost};
use crate::meter::Route;
use crate::meter::json::{Count, Json};
use crate::meter::reply::{Field, Framing, ReplyParser, ReplyReader, Report, json_reader};
use crate::meter::request::{Bound, Forecast, Operation};
use crate::meter::target::Target;
use crate::pricing::{Item, Usage};

pub(super) const FORMAT: &dyn WireFormat = &Rerank;

impl Route {
    /// The reranking API of Cohere, Voyage and Jina.
    pub const RERANK: Self = Self::in_format(FORMAT);
}

/// From Cohere's pricing page: one search covers up to 100 documents, and a document that exceeds
/// 500 tokens together with the query counts as several.
const DOCUMENTS_PER_SEARCH: u64 = 100;
const TOKENS_PER_DOCUMENT: u64 = 500;

#[rustfmt::skip]
const BOUNDED_FIELDS: &[&str] = &[
    "query", "documents", "top_n", "top_k", "max_tokens_per_doc", "max_chunks_per_doc", "rank_fields",
    "return_documents", "truncation", "priority", "api_version", "provider",
];

#[derive(Debug)]
struct Rerank;

impl WireFormat for Rerank {
    fn provider(&self) -> &'static str {
        "cohere"
    }

    fn recognizes(&self, path: &str) -> Option<Certainty> {
        path.ends_with("/rerank").then_some(Certainty::Possible)
    }

    fn can_read(&self, request: ModelRequest<'_>) -> bool {
        request.body.get("documents").is_array()
    }

    fn bound(&self, request: ModelRequest<'_>) -> Bound {
        let mut bound = Bound::new(Operation::Rerank, request.body_bytes);
        request.body.for_each_field(|name, value| match name {
            "model" => bound.read_model(value),
            _ => bound.expect_among(BOUNDED_FIELDS, name),
        });
        *bound.forecast_mut() = forecast(request.body);
        bound
    }

    fn reply_reader(&self, _: &Target<'_>) -> Box<dyn ReplyReader> {
        json_reader(Reply::default())
    }
}

/// The query is read again with each document.
fn usage_at(body: Json<'_>, bytes_per_token: u64) -> Usage {
    let [query, documents] = body.pick(["query", "documents"]);
    let (mut tokens, mut pieces) = (0_u64, 0_u64);
    documents.for_each_item(|document| {
        let with_query = (query.len() + document.len()).div_ceil(bytes_per_token);
        tokens = tokens.saturating_add(with_query);
        pieces += with_query.div_ceil(TOKENS_PER_DOCUMENT);
    });
    Usage::of([(Item::Input, tokens), (Item::Query, pieces.div_ceil(DOCUMENTS_PER_SEARCH).max(1))])
}

fn forecast(body: Json<'_>) -> Forecast {
    Forecast { likely: Some(usage_at(body, 4)), held: usage_at(body, 1), ..Forecast::default() }
}

#[derive(Default)]
struct Reply {
    report: Report,
}

impl Reply {
    /// A gateway may report the counts in both vendors' fields, or leave one of them empty.
    fn read_counts(&mut self, usage: &Usage) {
        if *usage != Usage::default() {
            self.report.usage = *usage;
        }
    }
}

impl ReplyParser for Reply {
    const FIELDS: &'static [Field<Self>] = &[
        Field::value("error", |reply, error| reply.report.read_error(error)),
        Field::value("meta", |reply, meta| reply.read_counts(&cohere::billed_in(meta))),
        Field::value("usage", |reply, usage| {
            let [tokens, searches] = usage.pick(["total_tokens", "search_units"]).map(Count::from);
            reply.read_counts(&Usage::of([(Item::Input, tokens.0), (Item::Query, searches.0)]));
            reply.report.cost = reported_cost::in_usage(usage);
        }),
    ];

    fn end_document(&mut self, _: Framing) {
        self.report.finish();
    }

    fn report(&mut self) -> &mut Report {
        &mut self.report
    }
}
