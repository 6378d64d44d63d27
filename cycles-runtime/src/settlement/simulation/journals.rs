//! Performs the journal operations of a simulated client's core.

use std::path::PathBuf;
use std::time::Duration;

use super::calls::Stage;
use super::oracle::call_of;
use super::process::{Process, Step, journal_id};
use super::world::Environment;
use crate::occurrence::Occurrence;
use crate::settlement::core::{Input, JobId, JournalOp};

fn journal_failure() -> Box<Occurrence> {
    Box::new(Occurrence::JournalFailure { reason: "the disk is full or slow".to_owned() })
}

impl Process {
    /// Queues an operation for the disk, which works in order. A write that times out is reported,
    /// and still completes.
    pub(super) fn queue_for_disk(&mut self, env: &mut Environment, journal: usize, op: JournalOp) {
        let (now, timeout) = (self.now(env), env.scenario.config.timeout);
        let is_slow = env.now < env.machines[self.machine].disk.slow_until;
        let takes = env.rng.millis(0..=if is_slow { 3_000 } else { 12 });
        // The first listing has a thread of its own.
        if matches!(op, JournalOp::Open) {
            return self.after(env, takes, Step::Disk(journal, op, None));
        }
        self.disk_free_at = self.disk_free_at.max(now) + takes;
        let waiting_job = match op {
            JournalOp::Write(job, ref record) if self.disk_free_at > now + timeout => {
                env.oracle.calls[call_of(&record.action().unwrap())].is_unjournaled = true;
                self.after(env, timeout, Step::Input(Input::Written(job, Err(journal_failure()))));
                None
            }
            JournalOp::Write(job, _) => Some(job),
            _ => None,
        };
        self.steps.add(self.disk_free_at, Step::Disk(journal, op, waiting_job));
    }

    pub(super) fn use_disk(
        &mut self,
        env: &mut Environment,
        journal: usize,
        op: JournalOp,
        waiting_job: Option<JobId>,
    ) {
        let (disk, id) = (&mut env.machines[self.machine].disk, journal_id(journal));
        let input = match op {
            JournalOp::Write(_, record) => {
                let (call, is_full) =
                    (call_of(&record.action().unwrap()), env.now < disk.full_until);
                self.owned.insert((journal, record.id.clone()));
                if is_full {
                    env.oracle.calls[call].is_unjournaled = true;
                } else {
                    disk.write(journal, &record, env.scenario.syncs_journal);
                }
                env.log(format_args!(
                    "process {} writes call {call}; disk full: {is_full}",
                    self.id
                ));
                waiting_job.map(|job| {
                    Input::Written(job, if is_full { Err(journal_failure()) } else { Ok(()) })
                })
            }
            JournalOp::Remove(record) => {
                let name = (journal, record);
                disk.remove(&name);
                self.owned.remove(&name);
                env.log(format_args!("process {} removes {name:?}", self.id));
                None
            }
            JournalOp::Disown(record) => {
                self.owned.remove(&(journal, record));
                env.trace.count("left for a scan");
                None
            }
            JournalOp::SetAside(job, record) => {
                let name = (journal, record);
                self.owned.remove(&name);
                let path = disk.remove(&name).then(|| PathBuf::from(&*name.1));
                return self.handle(env, Input::MovedAside(job, path));
            }
            JournalOp::Open => {
                for record in disk.list(journal) {
                    self.known.insert(call_of(&record.action().unwrap()));
                    self.after(env, Duration::ZERO, Step::Input(Input::Found(id.clone(), record)));
                }
                return self.after(env, Duration::ZERO, Step::Opened(journal));
            }
            JournalOp::Scan(from) => {
                Some(Input::Page(id, Some(disk.page(journal, from, &mut self.owned))))
            }
        };
        // The process may be killed before it receives the result.
        if let Some(input) = input {
            let delay = env.rng.millis(0..=2);
            self.after(env, delay, Step::Input(input));
        }
    }

    pub(super) fn journal_opened(&mut self, env: &mut Environment, journal: usize) {
        self.handle(env, Input::Opened(journal_id(journal)));
        self.opened.insert(journal);
        let waiting =
            self.running.iter().filter(|(_, it)| it.stage == Stage::AwaitingJournal(journal));
        for call in waiting.map(|(&call, _)| call).collect::<Vec<_>>() {
            self.wait_for_earlier_spend(env, call);
        }
    }
}
