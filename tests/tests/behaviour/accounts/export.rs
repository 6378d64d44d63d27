//! Real processes write while a reader of the feed is killed again and again.

use cycles_tests::database::Schema;
use cycles_tests::{ms, until};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::process::{Running, worker};

const CHARGES_EACH: usize = 400;

async fn every_charge_is_exported_once(ledger: &str) {
    let (home, mut rng) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(3));
    let budget = "[[budget]]\nscope = 'tenant:test'\nper = 'dimensions.user'\nlimit = '1 token'";
    std::fs::write(home.path().join("cycles.toml"), format!("tenant = 'test'\n{ledger}\n{budget}"))
        .unwrap();
    let exported = || {
        let text = std::fs::read_to_string(home.path().join("exported")).unwrap_or_default();
        text.lines().filter_map(|line| Some(line.split_once(' ')?.1.to_owned())).collect::<Vec<_>>()
    };
    let mut writers = [(); 3].map(|()| {
        Running::start(worker("charge-numbered", home.path()).arg(CHARGES_EACH.to_string()))
    });
    let mut kills = 0;
    while exported().len() < 3 * CHARGES_EACH {
        let (before, mut reader) =
            (exported().len(), Running::start(&mut worker("export", home.path())));
        let enough = (before + rng.random_range(1..60)).min(3 * CHARGES_EACH);
        until(|| exported().len() >= enough).await;
        tokio::time::sleep(ms(rng.random_range(0..3))).await;
        reader.kill();
        kills += 1;
    }
    let mut charged: Vec<String> =
        writers.iter_mut().flat_map(|it| it.lines.by_ref().flatten()).collect();
    let mut exported = exported();
    charged.sort();
    exported.sort();
    assert!(exported == charged && kills > 3, "{} exported after {kills} kills", exported.len());
}

#[tokio::test]
async fn from_a_file_every_charge_is_exported_once() {
    every_charge_is_exported_once("ledger.path = 'ledger.db'").await;
}

#[tokio::test]
#[ignore = "needs CYCLES_TEST_POSTGRES_URL"]
async fn from_a_database_every_charge_is_exported_once() {
    let Schema { url, name } = &Schema::required();
    every_charge_is_exported_once(&format!("ledger.url = '{url}'\nledger.schema = '{name}'")).await;
}
