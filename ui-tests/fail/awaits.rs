use cycles_runtime::{Error, cycles};

async fn cheaper() -> Result<u32, Error> {
    Ok(0)
}

// Fix: `cheaper().await` to `cheaper().await` or `Ok(0)`
// Fix: `fn` to `async fn` or `fn`
#[cycles(estimate = 1, fallback = |_| cheaper().await)]
fn case_1() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `fn` to `async fn`
#[cycles(estimate = 1, fallback = async |_| cheaper().await)]
fn case_2() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `fn` to `async fn`
#[cycles(estimate = 1, fallback = |_| async { Ok(0) })]
fn case_3() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `cheaper().await` to `cheaper().await` or `count`
// Fix: `fn case_4()` to `async fn case_4()` or `fn case_4(count: u32)`
#[cycles(estimate = cheaper().await)]
fn case_4() -> Result<u32, Error> {
    Ok(1)
}

// Fix: `cheaper().await?` to `count`
// Fix: `case_5()` to `case_5(count: u32)`
#[cycles(estimate = 1, metadata = { "count": cheaper().await? })]
fn case_5() -> impl Future<Output = Result<u32, Error>> {
    async { Ok(1) }
}

// Fix: `, actual = |n| *n + cheaper().await.unwrap()` to ``
// Fix: `Ok(1)` to `cycles_runtime::current().unwrap().add_spend(cheaper().await?); Ok(1)`
#[cycles(estimate = 1, actual = |n| *n + cheaper().await.unwrap())]
async fn case_6() -> Result<u32, Error> {
    Ok(1)
}

fn main() {}
