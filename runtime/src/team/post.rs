//! Mailboxes between the threads of one run, one thread for each rank.
//!
//! No wait here needs a deadline: it ends as soon as any rank fails, or no rank can go on.

use crate::{Code, Diagnostic, Result, lock};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

/// What a rank gives to one collective.
pub(super) struct Letter {
    /// What it takes that collective to be.
    pub subject: String,
    pub arrays: Vec<Vec<u8>>,
}

pub(super) struct Post {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// By sender and receiver.
    letters: HashMap<(usize, usize), VecDeque<Arc<Letter>>>,
    ranks: BTreeMap<usize, Progress>,
    failure: Option<Diagnostic>,
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Starting,
    Running,
    WaitingFor(usize),
    Ended,
}

impl State {
    fn can_go_on(&self, rank: usize) -> bool {
        match self.ranks[&rank] {
            Progress::Starting | Progress::Running => true,
            Progress::WaitingFor(from) => {
                self.letters.get(&(from, rank)).is_some_and(|it| !it.is_empty())
            }
            Progress::Ended => false,
        }
    }
}

impl Post {
    pub fn new(ranks: impl Iterator<Item = usize>) -> Self {
        let ranks = ranks.map(|rank| (rank, Progress::Starting)).collect();
        Self { state: Mutex::new(State { ranks, ..State::default() }), changed: Condvar::new() }
    }

    /// Does the whole `work` of `rank`, and tells the others how that has ended, even by a panic.
    pub fn attend<T>(&self, rank: usize, work: impl FnOnce() -> Result<T>) -> Option<T> {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        let outcome =
            outcome.unwrap_or_else(|_| Err(Diagnostic::new(Code::Internal, "minxla panicked")));
        let result = outcome.map_err(|error| self.fail(error)).ok();
        self.change(|state| _ = state.ranks.insert(rank, Progress::Ended));
        result
    }

    /// Only the first failure counts, since the others follow from it.
    pub fn fail(&self, error: Diagnostic) {
        self.change(|state| _ = state.failure.get_or_insert(error));
    }

    pub fn into_failure(self) -> Option<Diagnostic> {
        lock(&self.state).failure.take()
    }

    /// Waits until every rank has come here or has ended.
    pub fn meet(&self, rank: usize) -> Result<()> {
        self.change(|state| _ = state.ranks.insert(rank, Progress::Running));
        self.wait_until(|state| state.ranks.values().all(|&it| it != Progress::Starting)).map(drop)
    }

    pub fn send(&self, from: usize, targets: &[usize], letter: Letter) {
        let letter = Arc::new(letter);
        self.change(|state| {
            for &to in targets {
                state.letters.entry((from, to)).or_default().push_back(letter.clone());
            }
        });
    }

    /// The oldest letter `from` one rank `to` another.
    pub fn receive(&self, from: usize, to: usize) -> Result<Arc<Letter>> {
        lock(&self.state).ranks.insert(to, Progress::WaitingFor(from));
        // The last rank to wait sees the deadlock, and its failure wakes the others.
        let is_stuck = |state: &State| !state.ranks.keys().any(|&rank| state.can_go_on(rank));
        let mut state = self.wait_until(|state| state.can_go_on(to) || is_stuck(state))?;
        state.ranks.insert(to, Progress::Running);
        state.letters.get_mut(&(from, to)).and_then(VecDeque::pop_front).ok_or_else(|| {
            Diagnostic::new(Code::RankLost, format!("rank {from} never comes to a collective in which rank {to} waits"))
                .with_fix("make sure that all ranks take the same branches around collectives, and loop as often")
        })
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.state));
        self.changed.notify_all();
    }

    fn wait_until(&self, is_over: impl Fn(&State) -> bool) -> Result<MutexGuard<'_, State>> {
        let goes_on = |state: &mut State| state.failure.is_none() && !is_over(state);
        let state = self
            .changed
            .wait_while(lock(&self.state), goes_on)
            .unwrap_or_else(PoisonError::into_inner);
        state.failure.clone().map_or(Ok(state), Err)
    }
}
