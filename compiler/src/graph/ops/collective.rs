//! Collectives: what the devices that run one program give each other.
//!
//! Each device has a *rank*, its number among them. All that differs between the members of a group lies
//! along a first axis, so a piece is always contiguous:
//!
//! | | Takes | Returns |
//! |---|---|---|
//! | All-reduce | `[..]` | `[..]`, the sum of the members' |
//! | All-gather | `[..]` | `[members, ..]` |
//! | Reduce-scatter | `[members, ..]` | `[..]`, the sum of the members' rows for this one |
//! | All-to-all | `[members, ..]` | `[members, ..]`, each member's row for this one |
//! | Permute | `[..]` | `[..]`, that of its source |

use super::{Call, HostCall, HostFunction, require};
use crate::{DType, Term, Trace, Type};
use std::sync::Arc;

/// One collective, for any array.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Collective {
    /// What it does.
    pub kind: CollectiveKind,
    /// The ranks that work together, in the order of their rows. Each rank is in one group. For a
    /// permute there is one list, which has the source of each rank.
    pub groups: Vec<Vec<usize>>,
}

/// What a [`Collective`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs)]
pub enum CollectiveKind {
    AllReduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    Permute,
}

impl CollectiveKind {
    /// Every kind.
    pub const ALL: [Self; 5] =
        [Self::AllReduce, Self::AllGather, Self::ReduceScatter, Self::AllToAll, Self::Permute];

    /// StableHLO's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::AllReduce => "all_reduce",
            Self::AllGather => "all_gather",
            Self::ReduceScatter => "reduce_scatter",
            Self::AllToAll => "all_to_all",
            Self::Permute => "collective_permute",
        }
    }

    /// Whether it adds elements. The others only move bytes.
    pub fn sums(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter)
    }
}

impl Collective {
    /// The most devices that a program can be for.
    pub const MAX_RANKS: usize = 1 << 14;

    /// Whether elements of this type can be summed. NCCL has no 16-bit integers.
    pub fn can_sum(dtype: DType) -> bool {
        !dtype.is_narrow() && !matches!(dtype, DType::Bool | DType::I16 | DType::U16)
    }

    /// The rank of the device that runs `trace`, as a `u32`.
    pub fn own_rank(trace: &Trace) -> Term<'_> {
        let results = vec![Type::new(DType::U32, [])];
        let call = HostCall { function: HostFunction::Rank, results, has_effect: false };
        trace.apply_all(Call::Host(call).into(), &[])[0]
    }

    /// Its result for `x`.
    pub fn apply<'t>(self: &Arc<Self>, x: Term<'t>) -> Term<'t> {
        x.trace().apply_all(Call::Collective(self.clone()).into(), &[x]).pop().unwrap_or(x)
    }

    /// How many devices it is for.
    pub fn rank_count(&self) -> usize {
        self.groups.iter().map(Vec::len).sum()
    }

    /// The members of its largest group.
    pub fn group_size(&self) -> usize {
        self.groups.iter().map(Vec::len).max().unwrap_or(0)
    }

    /// The sets of ranks that must be connected to each other.
    pub fn connected(&self) -> Vec<Vec<usize>> {
        match self.kind {
            CollectiveKind::Permute => vec![(0..self.rank_count()).collect()],
            _ => self.groups.clone(),
        }
    }

    /// The one of those that has `rank`.
    pub fn group_of(&self, rank: usize) -> Vec<usize> {
        self.connected().into_iter().find(|it| it.contains(&rank)).unwrap_or_default()
    }

    /// The ranks whose arrays `rank` needs, in order.
    pub fn sources(&self, rank: usize) -> Vec<usize> {
        match self.kind {
            CollectiveKind::Permute => vec![self.groups[0][rank]],
            _ => self.group_of(rank),
        }
    }

    /// The ranks that need the array of `rank`.
    pub fn targets(&self, rank: usize) -> Vec<usize> {
        let mut targets = self.group_of(rank);
        if self.kind == CollectiveKind::Permute {
            targets.retain(|&target| self.groups[0][target] == rank);
        }
        targets
    }

    /// What one device sends for an operand of this many `bytes`, by the ring algorithms, which are
    /// optimal (Patarasuk and Yuan, "Bandwidth Optimal All-reduce Algorithms", 2009).
    pub fn sent_bytes(&self, bytes: usize) -> usize {
        let members = self.group_size();
        let rows_of_others = bytes - bytes / members;
        match self.kind {
            CollectiveKind::AllReduce => rows_of_others.saturating_mul(2),
            CollectiveKind::AllGather => bytes.saturating_mul(members - 1),
            CollectiveKind::ReduceScatter | CollectiveKind::AllToAll => rows_of_others,
            CollectiveKind::Permute => bytes,
        }
    }

    pub(super) fn infer(&self, args: &[&Type]) -> Result<Type, String> {
        use CollectiveKind::{AllGather, AllReduce, AllToAll, Permute, ReduceScatter};
        let [ty] = *args else { return Err("it takes one array".into()) };
        let (count, members) = (self.rank_count(), self.group_size());
        let mut ranks = self.groups.concat();
        ranks.sort_unstable();
        require!(ranks.last().is_some_and(|&last| last < count), "it names no device, or too few");
        if self.kind == Permute {
            require!(self.groups.len() == 1, "it needs one list of sources");
        } else {
            require!(ranks.into_iter().eq(0..count), "each device must be in one group");
        }
        let are_equal = members * self.groups.len() == count;
        require!(are_equal || self.kind == AllReduce, "its groups differ in size");
        require!(Self::can_sum(ty.dtype) || !self.kind.sums(), "it cannot sum this type");

        let row = match ty.shape.split_first() {
            Some((&rows, row)) if rows == members => Ok(row),
            _ => Err(format!("it needs a row for each of {members} devices")),
        };
        Ok(match self.kind {
            AllReduce | Permute => ty.clone(),
            AllGather => Type::new(ty.dtype, [&[members], &ty.shape[..]].concat()),
            ReduceScatter => Type::new(ty.dtype, row?),
            AllToAll => row.map(|_| ty.clone())?,
        })
    }
}
