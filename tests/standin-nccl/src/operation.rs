//! What each operation sends, and what it makes of what it receives.

use crate::INVALID_ARGUMENT;
use half::{bf16, f16};
use minxla_standin_common::{Error, Result};
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    AllReduce,
    AllGather,
    ReduceScatter,
    Send(usize),
    Receive(usize),
}

#[derive(Clone, Copy)]
pub struct Operation {
    pub kind: Kind,
    pub from: u64,
    pub to: u64,
    pub count: usize,
    pub element: u32,
}

/// The size of each `ncclDataType_t`.
const SIZES: [usize; 10] = [1, 1, 4, 4, 8, 8, 2, 4, 8, 2];

impl Operation {
    pub fn check(&self, size: usize) -> Result {
        let rule = match self.kind {
            _ if self.element as usize >= SIZES.len() => "the type is unknown",
            _ if self.count == 0 => "the count is 0",
            Kind::Send(peer) | Kind::Receive(peer) if peer >= size => "the peer is no member",
            _ => return Ok(()),
        };
        Err(Error::violation(INVALID_ARGUMENT, rule))
    }

    /// What both sides of a message must agree on.
    pub fn tag(&self) -> String {
        let kind = if matches!(self.kind, Kind::Send(_) | Kind::Receive(_)) {
            Kind::Send(0)
        } else {
            self.kind
        };
        format!("{kind:?} of {} elements of type {}", self.count, self.element)
    }

    fn piece_bytes(&self) -> usize {
        self.count * SIZES[self.element as usize]
    }

    /// The memory that it reads, and that it writes, among `size` members.
    pub fn operands(&self, size: usize) -> [Range<u64>; 2] {
        let pieces = match self.kind {
            Kind::AllReduce => [1, 1],
            Kind::AllGather => [1, size],
            Kind::ReduceScatter => [size, 1],
            Kind::Send(_) => [1, 0],
            Kind::Receive(_) => [0, 1],
        };
        [(self.from, pieces[0]), (self.to, pieces[1])]
            .map(|(start, count)| start..start + (count * self.piece_bytes()) as u64)
    }

    /// Each rank that it sends to, with that one's part of its operand.
    pub fn targets(&self, size: usize) -> Vec<(usize, Range<usize>)> {
        let piece = |at: usize| at * self.piece_bytes()..(at + 1) * self.piece_bytes();
        match self.kind {
            Kind::AllReduce | Kind::AllGather => (0..size).map(|rank| (rank, piece(0))).collect(),
            Kind::ReduceScatter => (0..size).map(|rank| (rank, piece(rank))).collect(),
            Kind::Send(peer) => vec![(peer, piece(0))],
            Kind::Receive(_) => Vec::new(),
        }
    }

    pub fn sources(&self, size: usize) -> Range<usize> {
        match self.kind {
            Kind::AllReduce | Kind::AllGather | Kind::ReduceScatter => 0..size,
            Kind::Send(_) => 0..0,
            Kind::Receive(peer) => peer..peer + 1,
        }
    }

    /// Its result, from the `pieces` of its sources. As in a ring, each partial sum is rounded.
    pub fn combine(&self, pieces: Vec<Vec<u8>>) -> Vec<u8> {
        if !matches!(self.kind, Kind::AllReduce | Kind::ReduceScatter) {
            return pieces.concat();
        }
        macro_rules! add {
            ($ty:ty, $add:expr, $a:ident, $b:ident) => {{
                let numbers = |bytes: &[u8]| {
                    Vec::from_iter(bytes.as_chunks().0.iter().map(|&it| <$ty>::from_le_bytes(it)))
                };
                numbers(&$a)
                    .into_iter()
                    .zip(numbers(&$b))
                    .flat_map(|(x, y)| $add(x, y).to_le_bytes())
                    .collect()
            }};
        }
        let add = |a: Vec<u8>, b: Vec<u8>| match self.element {
            0 | 1 => add!(u8, u8::wrapping_add, a, b),
            2 | 3 => add!(u32, u32::wrapping_add, a, b),
            4 | 5 => add!(u64, u64::wrapping_add, a, b),
            6 => add!(f16, std::ops::Add::add, a, b),
            7 => add!(f32, std::ops::Add::add, a, b),
            8 => add!(f64, std::ops::Add::add, a, b),
            _ => add!(bf16, std::ops::Add::add, a, b),
        };
        pieces.into_iter().rev().reduce(add).unwrap_or_default()
    }
}
