//! What a request asks a model to do.

use crate::pricing::Item;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::meter) enum Operation {
    Completion,
    Embedding,
    Image,
    Speech,
    Transcription,
    Rerank,
}

impl Operation {
    pub(in crate::meter) fn action_kind(self) -> &'static str {
        match self {
            Self::Completion => "llm.completion",
            Self::Embedding => "llm.embedding",
            Self::Image => "llm.image",
            Self::Speech => "llm.speech",
            Self::Transcription => "llm.transcription",
            Self::Rerank => "llm.rerank",
        }
    }

    /// The item that this operation is most often priced by.
    pub(in crate::meter) fn usual_measure(self) -> Item {
        match self {
            Self::Completion | Self::Embedding => Item::Input,
            Self::Image => Item::GeneratedImage,
            Self::Speech => Item::Character,
            Self::Transcription => Item::Second,
            Self::Rerank => Item::Query,
        }
    }
}
