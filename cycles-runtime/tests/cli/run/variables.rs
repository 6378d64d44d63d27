//! How a program is pointed at the proxy.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::stub::Stub;
use super::{Ended, Running, cycles_run, home, http};

#[tokio::test(flavor = "multi_thread")]
async fn each_variable_leads_to_the_value_that_it_had_and_each_placeholder_to_its_variable() {
    let stub = Stub::start().await;
    let script = "echo $OPENAI_BASE_URL $OPENAI_API_BASE $ANTHROPIC_BASE_URL $GOOGLE_GEMINI_BASE_URL; echo $@; cat";
    let placeholders =
        "{openai_base_url} {openai_api_base} {anthropic_base_url} {google_gemini_base_url}";
    let other = format!(" {}/other/\r", stub.url);
    for (set, first, second) in [
        (vec![], "/openai/v1", "/openai/v1"),
        (vec![("OPENAI_API_BASE", &*other)], "/openai/v1", "/other/"),
        (vec![("OPENAI_API_BASE", &*other), ("OPENAI_BASE_URL", "")], "/other/", "/other/"),
    ] {
        let home = home(&stub, None).with(&set);
        let program = ["sh", "-c", script, "sh", placeholders];
        let mut running = Running::start(&mut cycles_run(&home, &[], &program));
        let urls = running.line();
        assert_eq!(running.line(), urls);
        for url in urls.split(' ') {
            assert!(!url.starts_with(&format!("{}/", stub.url)));
            http().get(url).send().await.unwrap();
        }
        assert_eq!(stub.paths().last_chunk().unwrap(), &[first, second, "/anthropic", "/google"]);
        running.end();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn other_text_in_an_argument_stays_and_a_mistyped_placeholder_gets_a_warning() {
    let stub = Stub::start().await;
    let program = ["printf", "%s|", "{\"a\":1} ${X_BASE_URL}", "--hard", "{gemini_base_url}"];
    let home = home(&stub, None);
    let ended = Ended::of(cycles_run(&home, &[], &program));
    assert_eq!(ended.stdout, "{\"a\":1} ${X_BASE_URL}|--hard|{gemini_base_url}|");
    ended.assert_told(&["warning: {gemini_base_url} is not replaced", "{google_gemini_base_url}"]);

    let output = cycles_run(&home, &[], &["printf"]).arg(OsStr::from_bytes(b"\xff")).output();
    assert_eq!(output.unwrap().stdout, b"\xff");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_variable_that_is_no_url_is_named() {
    let stub = Stub::start().await;
    let home = home(&stub, None).with(&[("ANTHROPIC_BASE_URL", "localhost:4000")]);
    let ended = Ended::of(cycles_run(&home, &[], &["echo", "ran"]));
    ended.assert_told(&["cycles: ANTHROPIC_BASE_URL: the proxy cannot use its upstream"]);
    assert_eq!((ended.status.code(), &*ended.stdout), (Some(125), ""));
}

#[tokio::test(flavor = "multi_thread")]
async fn behind_an_http_proxy_the_program_reaches_loopback_directly() {
    let stub = Stub::start().await;
    let proxy = ("HTTP_PROXY", &*stub.url);
    for (set, expected) in [
        (vec![], " \n"),
        (vec![proxy], "127.0.0.1 127.0.0.1\n"),
        (vec![proxy, ("NO_PROXY", "own.test")], "own.test,127.0.0.1 own.test,127.0.0.1\n"),
        (vec![proxy, ("no_proxy", "*")], "* *\n"),
    ] {
        let home = home(&stub, None).with(&set);
        let ended =
            Ended::of(cycles_run(&home, &[], &["sh", "-c", r#"echo "$no_proxy $NO_PROXY""#]));
        assert_eq!(ended.stdout, expected);
    }
}
