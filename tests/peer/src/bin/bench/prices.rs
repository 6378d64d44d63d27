//! What LiteLLM's price list adds to a program's start, and to a request.

use std::process::Command;
use std::time::Instant;

use cycles_runtime::Client;

use crate::meter::{ANSWER, PROBE};
use crate::release::figure_of;
use crate::rounds::{Bench, row};
use crate::trials::micros;

fn file() -> Option<String> {
    std::env::var("CYCLES_LITELLM_PRICES").ok()
}

pub fn report(bench: &Bench) {
    let Some(file) = file() else { return println!("prices: CYCLES_LITELLM_PRICES is not set") };
    let [with, without] = bench.rounds(["prices with", "prices without"]);
    row("µs from the start to the first price, with the file over without", &with, &without);

    let probe = PROBE.build_today(bench);
    let [with, without] = bench.compare(&[Some(&file), None], |file| {
        let variable = file.map(|file| ("PRICE_DATA", file));
        figure_of(Command::new(&probe).args([&bench.url, "1", ANSWER]).envs(variable))
    });
    row("ns added to a request, with the file over without", &with, &without);
}

pub fn start(has_file: bool) -> f64 {
    let began = Instant::now();
    let mut builder = Client::builder();
    if has_file {
        builder = builder.meter_price_data(file().unwrap());
    }
    let price = builder.build().unwrap().price_at("api.openai.com", "gpt-4o").unwrap();
    assert_eq!(price.cost(1, 0).microcents(), 250);
    micros(began.elapsed())
}
