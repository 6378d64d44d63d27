//! The writers and the reader of the feed's crash test.

use std::io::Write;

use cycles_runtime::{Amount, Client, Error, receipt};

/// Makes as many charges as its second argument says, from four tasks, and prints the id of each.
pub(crate) async fn charge_numbered() -> Result<(), Error> {
    let count: u64 = std::env::args().nth(2).unwrap().parse().unwrap();
    let client = &Client::load()?;
    let lane = async |lane: u64| {
        for number in (lane..count).step_by(4) {
            // Calls that share no account commit in any order.
            let user = format!("{}-{number}", std::process::id());
            let call = client.reserve(Amount::tokens(1)).dimension("user", user);
            let guard = call.await?;
            let ((), charges) = receipt(async { guard.commit(1).await }).await;
            println!("{}", charges[0].id);
        }
        Ok::<(), Error>(())
    };
    futures_util::future::try_join_all((0..4).map(lane)).await?;
    assert!(client.flush(cycles_tests::PATIENCE).await.is_settled());
    Ok(())
}

/// Appends `CURSOR ID` to the file `exported` for each entry. It starts after that file's last line.
pub(crate) async fn follow_feed() -> Result<(), Error> {
    let so_far = std::fs::read_to_string("exported").unwrap_or_default();
    let whole_lines = &so_far[..so_far.rfind('\n').map_or(0, |end| end + 1)];
    let last = whole_lines.lines().last().and_then(|line| line.split(' ').next());
    let mut cursor = last.unwrap_or_default().to_owned();
    let mut file = std::fs::File::options().create(true).append(true).open("exported").unwrap();
    file.set_len(whole_lines.len() as u64).unwrap();
    let client = Client::load()?;
    // It ends by itself if the test that should kill it is gone.
    let began = std::time::Instant::now();
    while began.elapsed() < 2 * cycles_tests::PATIENCE {
        let page = client.feed().after(&cursor).limit(7).await?;
        for entry in &page.entries {
            file.write_all(format!("{} {}\n", entry.cursor, entry.id).as_bytes()).unwrap();
        }
        cursor = page.cursor;
    }
    Ok(())
}
