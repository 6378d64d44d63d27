//! A tower middleware that gives each user a budget of tokens, in front of any model service.
//!
//! It needs no key or network: the model is simulated.

use std::task::{Context, Poll};

use cycles_runtime::{Amount, Budget, Client, ClientBuilder, Error, cycles};
use futures_util::future::BoxFuture;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};

struct Question {
    user: &'static str,
    text: String,
}

struct Answer {
    text: String,
    total_tokens: usize,
}

#[derive(Clone)]
struct Budgeted<S> {
    inner: S,
    max_output_tokens: usize,
}

impl<S> Service<Question> for Budgeted<S>
where
    S: Service<Question, Response = Answer, Error = BoxError>,
    S::Future: Send + 'static,
{
    type Response = Answer;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Answer, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx)
    }

    /// The inner future is made at once, and polled only if the estimate fits the user's budget.
    #[cycles(
        estimate = question.text.len() + self.max_output_tokens,
        actual = |answer| answer.total_tokens,
        unit = "tokens",
        dimensions = { "user": question.user },
    )]
    fn call(&mut self, question: Question) -> Self::Future {
        Box::pin(self.inner.call(question))
    }
}

async fn model(question: Question) -> Result<Answer, BoxError> {
    tokio::task::yield_now().await;
    Ok(Answer { total_tokens: question.text.len() + 35, text: "Rayleigh scattering".to_owned() })
}

fn budgets() -> ClientBuilder {
    let each_user = Budget::new("tenant:acme", Amount::tokens(200)).per("dimensions.user");
    Client::builder().tenant("acme").budget(each_user)
}

async fn conversation() -> Result<Vec<String>, BoxError> {
    let mut service = ServiceBuilder::new()
        .layer_fn(|inner| Budgeted { inner, max_output_tokens: 100 })
        .service_fn(model);
    let mut lines = Vec::new();
    for user in ["ada", "ada", "ada", "bob"] {
        let question = Question { user, text: "Why is it blue?".to_owned() };
        let outcome = match service.ready().await?.call(question).await {
            Ok(answer) => answer.text,
            Err(error) if error.downcast_ref().is_some_and(Error::is_ceiling) => "spent".to_owned(),
            Err(error) => return Err(error),
        };
        lines.push(format!("{user}: {outcome}"));
    }
    Ok(lines)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    println!("{}", budgets().build()?.scope(conversation()).await?.join("\n"));
    Ok(())
}

#[cfg(test)]
mod tests {
    use cycles_runtime::testing::TestKit;

    use super::*;

    #[tokio::test]
    async fn each_user_is_charged_their_tokens_until_an_estimate_does_not_fit() {
        let kit = TestKit::from_builder(budgets()).unwrap();
        let lines = tokio::spawn(kit.scope(conversation())).await.unwrap().unwrap();
        let answered = "Rayleigh scattering";
        assert_eq!(
            lines[1..],
            [format!("ada: {answered}"), "ada: spent".into(), format!("bob: {answered}")]
        );
        let charges: Vec<Amount> = kit.committed().iter().map(|charge| charge.amount).collect();
        assert_eq!(charges, [Amount::tokens(50); 3]);
    }
}
