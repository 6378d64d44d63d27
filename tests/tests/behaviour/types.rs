//! What the public types can be used for.

use std::borrow::Cow;
use std::sync::Arc;

use cycles_runtime::testing::{Fault, TestKit};
use cycles_runtime::{
    Amount, Api, Call, Client, ClientBuilder, Error, ErrorKind, Guard, Occurrence, ReserveBuilder,
    Scoped, Settling, Status, SubjectValue, inherit,
};
use cycles_tests::Inspect;

const _: () = {
    const fn crosses_threads<T: Send + Sync + 'static>() {}
    crosses_threads::<(Api, Call, Client, ClientBuilder, Error, Guard, Occurrence)>();
    crosses_threads::<(ReserveBuilder, Scoped<()>, Settling, Status, TestKit)>();
};

#[tokio::test]
async fn a_guard_takes_the_values_that_the_attribute_does() {
    struct User(u8);
    impl SubjectValue for User {
        fn subject_value(&self) -> Option<Cow<'_, str>> {
            Some(format!("user-{}", self.0).into())
        }
    }
    let kit = TestKit::unlimited();
    let asked = kit.client().reserve(Amount::tokens(9)).tenant(None::<&str>).agent(User(1));
    let asked = asked.action_kind(User(2)).tag(User(3)).dimension("by", User(4));
    tokio::spawn(inherit(asked)).await.unwrap().unwrap().commit(Arc::new(Box::new(7))).await;
    let sent = &kit.requests()[0].body;
    let expected = serde_json::json!([
        { "tenant": "test", "agent": "user-1", "dimensions": { "by": "user-4" } },
        { "kind": "user-2", "name": "unknown", "tags": ["user-3"] },
    ]);
    assert_eq!(serde_json::json!([sent["subject"], sent["action"]]), expected);
    assert_eq!(kit.charges(), [7]);
}

#[test]
#[should_panic = "`Error::from_kind`"]
fn a_denial_that_no_authority_gives_is_made_by_hand_and_not_scripted() {
    assert!(Error::from_kind(ErrorKind::RunCeiling).is_ceiling());
    drop(Fault::deny(ErrorKind::RunCeiling));
}
