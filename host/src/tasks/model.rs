//! Runs seeded sequences of calls against the journal and against a plain model of the rules.

use proptest::prelude::*;

use super::claim::{Claim, Claimant, Wanted};
use super::contract::Contract;
use super::database::{Database, Lock, Purpose};
use super::holder::Holder;
use super::journal::{Filter, Journal};
use super::sites::Sites;
use super::task::State::{self, *};
use super::task::{Action, Baseline, Check, Gate, Id, Review, Verdict, Verification};
use crate::settings::Home;

const LEASE_MS: i64 = 100;
const MAX_ACTIVE: usize = 3;
const FOLDERS: [&str; 5] = ["/a/", "/a/b/", "/ab/", "/c/", "/d/"];

/// A number picks a task, among those in the state that the step is for if there are any.
#[derive(Clone, Debug)]
enum Step {
    Submit {
        folder: usize,
        priority: i64,
        needs: Option<usize>,
        gates: usize,
        rounds: u32,
        independent: bool,
    },
    Next {
        worker: u8,
    },
    Claim {
        task: usize,
        worker: u8,
        resumes: bool,
    },
    /// 0 to 3: heartbeat, ready, give up as failed, give up as interrupted.
    AsHolder {
        task: usize,
        what: u8,
        is_stale: bool,
    },
    Verify {
        task: usize,
        verifier: u8,
        verdict: Verdict,
        has_evidence: bool,
        exits: [i32; 2],
        is_void: bool,
    },
    Reconcile {
        task: usize,
        requeue: bool,
    },
    Cancel {
        task: usize,
    },
    Wait(i64),
    Kill {
        worker: u8,
    },
}

#[derive(Default)]
struct Expected {
    state: Option<State>,
    contract: Contract,
    workers: Vec<u8>,
    rounds: u32,
    /// Each lease id that it has had.
    leases: Vec<String>,
    expires_ms: i64,
    events: usize,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let (task, who, rarely) = (|| 0..24usize, || 0..3u8, || prop::bool::weighted(0.15));
    let verdicts = prop::sample::select(vec![Verdict::Auto, Verdict::Pass, Verdict::Pass, Verdict::Fail]);
    let exit = || rarely().prop_map(i32::from);
    let step = prop_oneof![
        4 => (0..5usize, 0..3i64, prop::option::weighted(0.3, task()), 0..3usize, 0..2u32, rarely()).prop_map(
            |(folder, priority, needs, gates, rounds, independent)| Step::Submit { folder, priority, needs, gates, rounds, independent }
        ),
        5 => who().prop_map(|worker| Step::Next { worker }),
        2 => (task(), who(), any::<bool>()).prop_map(|(task, worker, resumes)| Step::Claim { task, worker, resumes }),
        7 => (task(), prop::sample::select(vec![0, 1, 1, 1, 1, 1, 1, 2, 3]), rarely())
            .prop_map(|(task, what, is_stale)| Step::AsHolder { task, what, is_stale }),
        7 => (task(), who(), verdicts, any::<bool>(), [exit(), exit()], rarely()).prop_map(
            |(task, verifier, verdict, has_evidence, exits, is_void)| Step::Verify { task, verifier, verdict, has_evidence, exits, is_void }
        ),
        1 => (task(), any::<bool>()).prop_map(|(task, requeue)| Step::Reconcile { task, requeue }),
        1 => task().prop_map(|task| Step::Cancel { task }),
        1 => (0..120i64).prop_map(Step::Wait),
        1 => who().prop_map(|worker| Step::Kill { worker }),
    ];
    prop::collection::vec(step, 40..80)
}

#[derive(Default)]
struct Model(Vec<Expected>);

impl Expected {
    fn is(&self, states: &[State]) -> bool {
        self.state.is_some_and(|state| states.contains(&state))
    }

    fn enter(&mut self, state: State, now_ms: i64) {
        (self.state, self.events, self.expires_ms) = (Some(state), self.events + 1, now_ms + LEASE_MS);
    }
}

impl Model {
    /// One pick in six ignores the state, so that illegal steps are tried too.
    fn pick(&self, number: usize, states: &[State]) -> usize {
        let fitting: Vec<_> = (0..self.0.len()).filter(|&at| self.0[at].is(states)).collect();
        if fitting.is_empty() || number >= 20 { number % self.0.len() } else { fitting[number % fitting.len()] }
    }

    fn can_start(&self, at: usize, from: &[State]) -> bool {
        let (task, held) = (&self.0[at], || self.0.iter().filter(|it| it.is(&[Running, Verifying])));
        let overlaps = |it: &Expected| {
            it.contract.cwd.starts_with(&task.contract.cwd) || task.contract.cwd.starts_with(&it.contract.cwd)
        };
        task.is(from)
            && task.contract.depends_on.iter().all(|id| self.0[id.0 as usize - 1].is(&[Succeeded]))
            && held().count() < MAX_ACTIVE
            && !held().any(overlaps)
    }

    fn claim(&mut self, journal: &mut Journal<'_>, wanted: Wanted, worker: u8, expected: Option<usize>) {
        let holder = Holder { caller: worker.to_string(), ..Holder::default() };
        let claimant = Claimant { worker: Some(worker.to_string()), holder, max_active: MAX_ACTIVE };
        let mut survey = |_: &mut Journal<'_>, _: &_| Ok((String::new(), Baseline::default()));
        match (journal.claim(&wanted, &claimant, &mut survey), expected) {
            (Ok(Claim::Granted(task, lease_id)), Some(at)) => {
                assert_eq!(task.id, id(at));
                self.0[at].enter(Running, journal.now_ms);
                self.0[at].workers.push(worker);
                self.0[at].leases.push(lease_id);
            }
            (claim, expected) => assert!(expected.is_none() && !matches!(claim, Ok(Claim::Granted(..)))),
        }
    }

    /// The action must be taken if the model gives a next state, and refused if not.
    fn act(&mut self, journal: &mut Journal<'_>, at: usize, action: Action, next: Option<State>) -> bool {
        let mut task = journal.get(id(at), Lock::Change).unwrap();
        assert_eq!(journal.apply(&mut task, action).is_ok(), next.is_some());
        next.inspect(|&next| self.0[at].enter(next, journal.now_ms)).is_some()
    }

    fn lose(&mut self, journal: &mut Journal<'_>, dead: Option<u8>) {
        for (at, task) in self.0.iter_mut().enumerate() {
            journal.take_back(id(at), &|holder| holder.caller.parse().ok() == dead).unwrap();
            if task.is(&[Running, Verifying])
                && (task.expires_ms <= journal.now_ms || task.workers.last() == dead.as_ref())
            {
                task.enter(Interrupted, journal.now_ms);
            }
        }
    }

    fn step(&mut self, journal: &mut Journal<'_>, step: Step) {
        match step {
            Step::Submit { folder, priority, needs, gates, rounds, independent } => {
                let contract = Contract {
                    cwd: FOLDERS[folder].into(),
                    priority,
                    depends_on: needs.and_then(|needs| needs.checked_rem(self.0.len())).map(id).into_iter().collect(),
                    verification_commands: vec!["gate".into(); gates],
                    max_repair_rounds: rounds,
                    require_independent_verifier: independent,
                    ..Contract::default()
                };
                assert_eq!(journal.insert(&contract).unwrap().0.id, id(self.0.len()));
                self.0.push_mut(Expected { contract, ..Expected::default() }).enter(Queued, 0);
            }
            _ if self.0.is_empty() => {}
            Step::Next { worker } => {
                let ready = (0..self.0.len()).filter(|&at| self.can_start(at, &[Queued, Repairing]));
                let best = ready.min_by_key(|&at| (-self.0[at].contract.priority, at));
                self.claim(journal, Wanted::Next(Filter::default()), worker, best);
            }
            Step::Claim { task, worker, resumes } => {
                let from: &[_] = if resumes { &[Interrupted] } else { &[Queued, Repairing] };
                let at = self.pick(task, from);
                let wanted = if resumes { Wanted::Resumed(id(at)) } else { Wanted::One(id(at)) };
                self.claim(journal, wanted, worker, self.can_start(at, from).then_some(at));
            }
            Step::AsHolder { task, what, is_stale } => {
                let at = self.pick(task, &[Running]);
                let task = &self.0[at];
                let lease_id = task.leases.iter().nth_back(is_stale.into()).cloned().unwrap_or_default();
                let (action, next) = match what {
                    0 => (Action::Heartbeat { lease_id }, task.state),
                    1 => (
                        Action::Ready { lease_id, evidence: None, result: None },
                        task.is(&[Running]).then_some(Verifying),
                    ),
                    _ => {
                        let to = if what == 2 { Failed } else { Interrupted };
                        (Action::GiveUp { lease_id, to, error: None, evidence: None }, Some(to))
                    }
                };
                let holds = task.is(&[Running, Verifying]) && !is_stale && task.expires_ms > journal.now_ms;
                self.act(journal, at, action, next.filter(|_| holds));
            }
            Step::Verify { task, verifier, verdict, has_evidence, exits, is_void } => {
                let at = self.pick(task, &[Verifying]);
                let (task, gates) = (&self.0[at], self.0[at].contract.verification_commands.len());
                let may = task.is(&[Verifying])
                    && task.expires_ms > journal.now_ms
                    && !(task.contract.require_independent_verifier && task.workers.contains(&verifier));
                let failure = if task.rounds < task.contract.max_repair_rounds { Repairing } else { Failed };
                let review = Review {
                    verifier_id: Some(verifier.to_string()),
                    verdict,
                    evidence: has_evidence.then(|| "seen".into()),
                };
                let begin = Action::BeginCheck(review.clone(), Check { id: "check".into(), runner: Holder::default() });
                if verdict == Verdict::Fail {
                    self.act(journal, at, Action::Reject(review), may.then_some(failure));
                } else if self.act(
                    journal,
                    at,
                    begin,
                    (may && (gates > 0 || verdict == Verdict::Pass && has_evidence)).then_some(Verifying),
                ) {
                    let ran = exits[..gates].iter().map(|&exit_code| Gate { exit_code, ..Gate::default() }).collect();
                    let outcome = Verification { gates: ran, tree: Some("a".into()), ..Verification::default() };
                    self.act(journal, at, Action::EndCheck("another".into(), Ok(outcome.clone())), None);
                    let next = if exits[..gates].iter().all(|&code| code == 0) { Succeeded } else { failure };
                    let (outcome, next) = if is_void { (Err("void".into()), Verifying) } else { (Ok(outcome), next) };
                    self.act(journal, at, Action::EndCheck("check".into(), outcome), Some(next));
                }
                self.0[at].rounds += u32::from(may && self.0[at].is(&[Repairing]));
            }
            Step::Reconcile { task, requeue } => {
                let at = self.pick(task, &[Interrupted]);
                let (action, next) = if requeue { (Action::Requeue, Queued) } else { (Action::Abandon, Failed) };
                self.act(journal, at, action, self.0[at].is(&[Interrupted]).then_some(next));
            }
            Step::Cancel { task } => {
                let at = self.pick(task, &[]);
                self.act(
                    journal,
                    at,
                    Action::Cancel,
                    (!self.0[at].is(&[Succeeded, Failed, Cancelled])).then_some(Cancelled),
                );
            }
            Step::Wait(ms) => {
                journal.now_ms += ms;
                // An expired lease is useless even before anyone has noticed.
                if ms % 2 == 0 {
                    self.lose(journal, None);
                }
            }
            Step::Kill { worker } => self.lose(journal, Some(worker)),
        }
    }
}

fn id(at: usize) -> Id {
    Id(at as i64 + 1)
}

#[test]
fn the_journal_follows_the_model() {
    let folder = tempfile::tempdir().unwrap();
    let (database, reached) = (
        Database::new(&Home::under(folder.path()), "").unwrap(),
        parking_lot::Mutex::new(std::collections::BTreeSet::new()),
    );
    let check = |steps: Vec<Step>| {
        let undone = database.transact(Purpose::Write, |sql| {
            let (mut journal, mut model) =
                (Journal { sql, sites: &Sites::EVERYWHERE, now_ms: 0, lease_ms: LEASE_MS }, Model::default());
            for step in &steps {
                model.step(&mut journal, step.clone());
            }
            for (at, expected) in model.0.iter().enumerate() {
                let (task, events) = (journal.get(id(at), Lock::None)?, journal.events(Some(id(at)), 0, 1000)?);
                assert_eq!(
                    (Some(task.state), events.len(), events[events.len() - 1].state),
                    (expected.state, expected.events, task.state)
                );
                reached.lock().insert(task.state);
            }
            Err::<(), _>(anyhow::anyhow!("the next case starts afresh"))
        });
        prop_assert!(undone.unwrap_err().to_string().contains("afresh"));
        Ok(())
    };
    proptest::test_runner::TestRunner::new(crate::seeded()).run(&steps(), check).unwrap();
    assert_eq!(reached.lock().len(), 8);
}
