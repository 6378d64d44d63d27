//! The token counts of OpenAI's image models, from their own routes and from the image tool.

use crate::meter::json::{Count, Json};
use crate::pricing::{Item, Usage};

/// Output counts as image tokens, except for any that the details report as text.
pub(super) fn in_usage(counts: Json<'_>) -> Usage {
    let count = |value| Count::from(value).0;
    let [input, output, input_details, output_details] = counts.pick([
        "input_tokens",
        "output_tokens",
        "input_tokens_details",
        "output_tokens_details",
    ]);
    let mut usage = Usage::of([(Item::Input, count(input)), (Item::OutputImage, count(output))]);
    usage.split(Item::Input, Item::InputImage, count(input_details.get("image_tokens")));
    usage.split(Item::Input, Item::CacheRead, count(input_details.get("cached_tokens")));
    usage.split(Item::OutputImage, Item::Output, count(output_details.get("text_tokens")));
    usage
}
