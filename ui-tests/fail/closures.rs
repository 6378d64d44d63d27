use cycles_runtime::{Error, cycles};

// Fix: `|text| text` to `|prompt| prompt`
#[cycles(estimate = |text| text.len())]
async fn case_1(prompt: &str, n: u32) -> Result<u32, Error> {
    Ok(1)
}

// Fix: `|(a, b)| a` to `|pair| pair.0`
#[cycles(estimate = 1, agent = |(a, b)| a)]
async fn case_2(pair: (String, String)) -> Result<u32, Error> {
    Ok(1)
}

// Fix: `|on| on` to `|| true`
#[cycles(estimate = 1, dry_run = |on| on)]
async fn case_3() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `|reply, rate|` to `|reply|`
#[cycles(estimate = 1, actual = |reply, rate| reply * rate)]
async fn case_4(rate: u32) -> Result<u32, Error> {
    Ok(1)
}

// Fix: `, actual = async |n| *n` to ``
// Fix: `Ok(1)` to `cycles_runtime::current().unwrap().add_spend(async { 1 }.await); Ok(1)`
#[cycles(estimate = 1, actual = async |n| *n)]
async fn case_5() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `||` to `|error|`
#[cycles(estimate = 1, fallback = || Ok(0))]
async fn case_6() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `|| todo!()` to `|value| cycles_runtime::Metrics::new()`
#[cycles(estimate = 1, metrics = || todo!())]
async fn case_7() -> Result<u32, Error> {
    Ok(1)
}

struct Model;

impl Model {
    // Fix: `|size| size` to `|n| n`
    #[cycles(estimate = |size| size)]
    async fn case_8(&self, (a, b): (u32, u32), _: u8, n: u32) -> Result<u32, Error> {
        Ok(a + b + n)
    }
}

// Fix: `|mut n| {` to `|n| { let mut n = n;`
#[cycles(estimate = |mut n| { n = n.max(100); n })]
async fn case_9(mut n: u32) -> Result<u32, Error> {
    n += 1;
    Ok(n)
}

// Fix: `, actual = case_9(1).await` to ``
// Fix: `Ok(1)` to `cycles_runtime::current().unwrap().add_spend(case_9(1).await?); Ok(1)`
#[cycles(estimate = 1, actual = case_9(1).await)]
async fn case_10() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `{ let spare = n; move |_| Ok(spare) }` to `|_| { let spare = n; Ok(spare) }`
#[cycles(estimate = 1, fallback = { let spare = n; move |_| Ok(spare) })]
async fn case_11(n: u32) -> Result<u32, Error> {
    Ok(n)
}

fn main() {}
