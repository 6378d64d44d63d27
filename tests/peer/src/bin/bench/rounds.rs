//! Runs trials in interleaved rounds, and prints their ratios.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

pub struct Bench {
    stub: Child,
    pub url: String,
    /// On the disk that holds the build, since the system's temporary folder may be memory.
    pub dir: tempfile::TempDir,
    count: usize,
}

fn this_program() -> Command {
    Command::new(std::env::current_exe().unwrap())
}

impl Bench {
    pub fn start() -> Self {
        let mut stub = this_program()
            .arg("stub")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let url = BufReader::new(stub.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let dir = tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
        let count = std::env::var("ROUNDS").map_or(5, |count| count.parse().unwrap());
        Self { stub, url, dir, count }
    }

    /// Gives each contender's figure in each round.
    pub fn compare<T, const N: usize>(
        &self,
        contenders: &[T; N],
        measure: impl Fn(&T) -> f64,
    ) -> [Vec<f64>; N] {
        self.compare_repeatedly(1, contenders, measure)
    }

    /// With `times` as many rounds, for a difference that is small beside the machine's drift.
    pub fn compare_repeatedly<T, const N: usize>(
        &self,
        times: usize,
        contenders: &[T; N],
        measure: impl Fn(&T) -> f64,
    ) -> [Vec<f64>; N] {
        let mut figures = [const { Vec::new() }; N];
        for round in 0..self.count * times {
            for turn in 0..N {
                let at = if round % 2 == 0 { turn } else { N - 1 - turn };
                figures[at].push(measure(&contenders[at]));
            }
        }
        figures
    }

    pub fn rounds<const N: usize>(&self, trials: [impl Into<String>; N]) -> [Vec<f64>; N] {
        self.compare(&trials.map(Into::into), |trial| {
            let mut command = this_program();
            command.args(["trial", &self.url]).arg(self.dir.path()).args(trial.split(' '));
            let output = command.stderr(Stdio::inherit()).output().unwrap();
            String::from_utf8_lossy(&output.stdout)
                .trim()
                .parse()
                .unwrap_or_else(|_| panic!("`{trial}` failed"))
        })
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        self.stub.kill().and_then(|()| self.stub.wait()).unwrap();
    }
}

pub fn percentile(mut figures: Vec<f64>, percent: usize) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[(figures.len() - 1) * percent / 100]
}

pub fn row(label: &str, ours: &[f64], other: &[f64]) {
    let ratios: Vec<f64> = ours.iter().zip(other).map(|(ours, other)| ours / other).collect();
    let [least, median, most] = [0, 50, 100].map(|percent| percentile(ratios.clone(), percent));
    let [ours, other] = [ours, other].map(|figures| percentile(figures.to_vec(), 50));
    println!(
        "{label:<62} {median:>7.2} {:<15} {ours:.0} / {other:.0}",
        format!("({least:.2}-{most:.2})")
    );
}
