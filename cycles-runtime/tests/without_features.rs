//! A setting that needs a feature which is off is an error, never a silent substitute.

#[cfg(not(feature = "sqlite"))]
#[test]
fn a_ledger_path_needs_sqlite() {
    use cycles_runtime::{Amount, Budget, Client};
    let budget = Budget::new("tenant:a", Amount::tokens(1));
    let error = Client::builder().budget(budget).ledger_path("ledger.db").build().unwrap_err();
    assert!(error.to_string().contains("`sqlite` feature"), "{error}");
}

#[cfg(not(feature = "rustls-no-provider"))]
#[test]
fn https_needs_rustls() {
    let builder = cycles_runtime::Client::builder().base_url("https://127.0.0.1:9").api_key("key");
    let error = builder.journal_enabled(false).build().unwrap_err();
    assert!(error.to_string().contains("`rustls` feature"), "{error}");
}

#[cfg(all(feature = "rustls-no-provider", not(feature = "rustls")))]
#[test]
fn https_with_no_provider_says_how_to_install_one() {
    let built =
        cycles_runtime::Client::builder().base_url("https://127.0.0.1").api_key("key").build();
    assert!(built.unwrap_err().to_string().contains("install_default()"));
}
