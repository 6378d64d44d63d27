//! `cycles prices`. Every download is from loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::json;

use super::Home;

const SETTING: &str = "[meter]\nprice_data = 'data/prices.json'\n";

fn litellm(models: &[(&str, f64)]) -> String {
    let entry = |dollars: f64| json!({ "litellm_provider": "openai", "mode": "chat", "input_cost_per_token": dollars / 1e6, "output_cost_per_token": 2e-6, "max_output_tokens": 500 });
    let entries = models.iter().map(|&(name, dollars)| (name.to_owned(), entry(dollars)));
    entries.collect::<serde_json::Value>().to_string()
}

fn genai(model: &str) -> String {
    let models = json!([{ "id": model, "match": { "equals": model }, "prices": { "input_mtok": 7, "output_mtok": 8 } }]);
    json!([{ "id": "openai", "name": "OpenAI", "api_pattern": "https://api\\.openai\\.com", "models": models }]).to_string()
}

/// Answers one request with `head` and then `body` so many times, and gives its URL.
fn serve_raw(head: String, body: String, times: usize) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/list.json?token=secret", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        BufReader::new(&socket).lines().map(Result::unwrap).find(String::is_empty);
        socket.write_all(format!("HTTP/1.1 {head}\r\n\r\n").as_bytes())?;
        (0..times).try_for_each(|_| socket.write_all(body.as_bytes()))
    });
    url
}

fn serve(body: &str) -> String {
    serve_raw(format!("200 OK\r\nContent-Length: {}", body.len()), body.to_owned(), 1)
}

fn assert_says(printed: &(i32, String), status: i32, parts: &[&str]) {
    let is_said = parts.iter().all(|part| printed.1.contains(part));
    assert!(
        printed.0 == status && is_said && !printed.1.contains("secret"),
        "{parts:?} in {printed:?}"
    );
}

#[test]
fn it_shows_a_models_rates_with_their_source_and_age() {
    let home = Home::new("[[price]]\nmodel = 'mine'\nlike = 'gpt-5.5'\noutput_per_million = '$1'");
    let listed = [
        "$5.00 a million tokens",
        "$30.00",
        "more than 272000",
        "$45.00",
        "bundled, as of",
        "days old",
    ];
    assert_says(&home.run("prices gpt-5.5"), 0, &listed);
    assert_says(
        &home.run("prices mine"),
        0,
        &["$1.00 a million", "cycles.toml:1", "gpt-5.5 at openai"],
    );
    assert_says(&home.run("prices gpt-5.5 --tier flex --host eu.api.openai.com"), 0, &["$2.75"]);
    assert_says(
        &home.run("prices gpt-4o --host gateway.test"),
        0,
        &["notice: the meter does not know"],
    );
    assert_says(&home.run("prices whisper-1"), 0, &["second", "$0.0001 each"]);
    assert!(!home.run("prices tts-1").1.contains("search"));
    assert_says(&home.run("prices"), 0, &["Prices: bundled", "1 of your own"]);
    assert_says(&home.run("prices llama-3.1-8b-instant"), 1, &["try --host"]);
    assert_says(&home.run("prices next\u{1b}[2Jyears"), 1, &["no price", "[[price]]"]);
    assert_eq!(home.files().len(), 1);
}

#[test]
fn an_update_replaces_the_file_and_says_what_changed() {
    let home = Home::new(SETTING);
    assert_says(&home.run("check"), 1, &["`cycles prices update` writes it"]);
    let first = serve(&litellm(&[("kept", 1.0), ("dearer", 1.0), ("gone", 1.0)]));
    assert_says(&home.run(&format!("prices update --from {first}")), 0, &["3 added, 0 changed"]);

    std::fs::write(home.dir.path().join("saved.json"), format!("\u{feff}{}", genai("other")))
        .unwrap();
    let second = litellm(&[("kept", 1.0), ("dearer", 3.0), ("new\u{1b}[2J", 1.0)]);
    let update = || home.run(&format!("prices update --from {} --from saved.json", serve(&second)));
    let changes = [
        "2 added, 1 changed, 1 removed",
        "dearer (LiteLLM): $3.00 in",
        "from $1.00 in",
        "removed  gone",
    ];
    assert_says(&update(), 0, &changes);
    assert_says(&update(), 0, &["Models: 4; nothing changed"]);

    assert_says(&home.run("prices dearer"), 0, &["$3.00", "limit: 500", "LiteLLM", "0 days old"]);
    assert_says(&home.run("prices other --host api.openai.com"), 0, &["$7.00", "genai-prices"]);
    let client = home.builder().build().unwrap();
    assert_eq!(client.price("dearer").unwrap().cost(1_000_000, 0), cycles_runtime::usd!("$3"));
    assert_eq!(std::fs::read_dir(home.dir.path().join("data")).unwrap().count(), 1);
}

#[test]
fn a_cut_huge_or_foreign_download_leaves_the_old_file() {
    let (home, good) = (Home::new(SETTING), litellm(&[("a", 1.0)]));
    assert_eq!(home.run(&format!("prices update --from {}", serve(&good))).0, 0);
    let newer = litellm(&[("b", 2.0)]);
    let length = |bytes: usize| format!("200 OK\r\nContent-Length: {bytes}");
    for (source, cause) in [
        (serve_raw(length(newer.len() + 1), newer.clone(), 1), "body"),
        (serve_raw("200 OK".into(), newer[..50].into(), 1), "not a complete price list"),
        (serve_raw(length(65 << 20), String::new(), 1), "limit of 64 MiB"),
        (serve_raw("200 OK".into(), " ".repeat(1 << 20), 65), "limit of 64 MiB"),
        (serve_raw("404 Not Found".into(), newer.clone(), 1), "404"),
        (serve("<html>Sign in</html>"), "not a complete price list"),
        (serve(r#"{"message":{"text":"rate limited"}}"#), "none of its entries"),
        (serve("[]"), "no model"),
        (serve(r#"{"price_lists":[]}"#), "no model"),
        (format!("{} --from {}", serve(&newer), serve("")), "not a complete price list"),
        ("missing.json".into(), "missing.json"),
    ] {
        assert_says(
            &home.run(&format!("prices update --from {source}")),
            1,
            &[cause, "left as it was"],
        );
        assert_eq!(
            std::fs::read_to_string(home.dir.path().join("data/prices.json")).unwrap(),
            good
        );
    }
}

#[cfg(unix)]
#[test]
fn an_update_keeps_a_link_and_the_files_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let home = Home::new("meter.price_data = 'link.json'");
    let (real, link) = (home.dir.path().join("real.json"), home.dir.path().join("link.json"));
    std::fs::write(&real, "damaged").unwrap();
    std::fs::set_permissions(&real, PermissionsExt::from_mode(0o664)).unwrap();
    symlink(&real, &link).unwrap();
    assert_eq!(home.run(&format!("prices update --from {}", serve(&genai("a")))).0, 0);
    assert!(link.is_symlink() && std::fs::read_to_string(&real).unwrap() == genai("a"));
    assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o664);
}

#[test]
fn without_a_configuration_the_command_keeps_prices_for_itself() {
    let home = Home::new("");
    let update = || home.run(&format!("prices update --from {}", serve(&litellm(&[("new", 3.0)]))));
    assert_says(&update(), 1, &["price_data = \"prices.json\""]);

    let configuration = home.dir.path().join("cycles.toml");
    std::fs::remove_file(&configuration).unwrap();
    assert_says(&update(), 0, &["cache", "Only this command"]);
    assert_says(&home.run("prices new"), 0, &["$3.00"]);
    // The status is that of a program, which does not read the cache.
    assert_says(&home.run("status"), 0, &["Prices: bundled"]);
    std::fs::write(configuration, "").unwrap();
    assert_says(&home.run("prices new"), 1, &["no price"]);
}

#[test]
fn every_command_that_gives_notices_names_a_price_that_is_not_in_force() {
    let home = Home::new("[[price]]\nmodel = 'mine'\nlike = 'no-such-model'");
    for command in ["check", "prices", "status"] {
        let (_, printed) = home.run(command);
        assert!(printed.contains("\"no-such-model\", which has no price"), "{command}: {printed}");
    }
}
