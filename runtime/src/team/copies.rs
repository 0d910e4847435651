//! Collectives as copies through the host, for any devices of one process.
//!
//! Every member adds in the order of its group, so all get the same bits.

use super::post::{Letter, Post};
use crate::executor::{Operand, Peer, Queue};
use crate::host::host_zeros;
use crate::{Code, DType, Diagnostic, Result};
use half::{bf16, f16};
use minxla_compiler::ops::{Collective, CollectiveKind};
use std::num::Wrapping;
use std::ops::Add;

pub(super) struct CopyingPeer<'a> {
    rank: usize,
    /// A program with no collectives needs none.
    post: Option<&'a Post>,
}

impl<'a> CopyingPeer<'a> {
    pub fn new(rank: usize, post: &'a Post) -> Self {
        Self { rank, post: Some(post) }
    }

    pub fn alone(rank: usize) -> Self {
        Self { rank, post: None }
    }

    fn post(&self) -> Result<&Post> {
        self.post.ok_or_else(|| Diagnostic::new(Code::Internal, "a collective was not foreseen"))
    }
}

fn subject(collective: &Collective, operands: &[Operand]) -> String {
    let arrays =
        operands.iter().map(|it| format!("{} {}", it.from_bytes / it.dtype.bytes(), it.dtype));
    format!("{} of {}", collective.kind.name(), Vec::from_iter(arrays).join(", "))
}

impl Peer for CopyingPeer<'_> {
    fn rank(&self) -> usize {
        self.rank
    }

    fn start(
        &self,
        collective: &Collective,
        operands: &[Operand],
        queue: &mut dyn Queue,
    ) -> Result<()> {
        let mut arrays = Vec::new();
        for operand in operands {
            let mut bytes = host_zeros(operand.from_bytes)?;
            queue.read(operand.from, &mut bytes)?;
            arrays.push(bytes);
        }
        let letter = Letter { subject: subject(collective, operands), arrays };
        self.post()?.send(self.rank, &collective.targets(self.rank), letter);
        Ok(())
    }

    fn finish(
        &self,
        collective: &Collective,
        operands: &[Operand],
        queue: &mut dyn Queue,
    ) -> Result<()> {
        let (rank, expected) = (self.rank, subject(collective, operands));
        let sources = collective.sources(rank);
        let mut letters = Vec::new();
        for &source in &sources {
            let letter = self.post()?.receive(source, rank)?;
            if letter.subject != expected {
                let message = format!(
                    "rank {rank} is in an {expected}, and rank {source} in an {}",
                    letter.subject
                );
                return Err(Diagnostic::new(Code::RankMismatch, message).with_fix(
                    "make sure that all ranks take the same branches around collectives",
                ));
            }
            letters.push(letter);
        }

        let has_rows =
            matches!(collective.kind, CollectiveKind::ReduceScatter | CollectiveKind::AllToAll);
        let own_row = sources.iter().position(|&source| source == rank).filter(|_| has_rows);
        for (at, operand) in operands.iter().enumerate() {
            let row_bytes = operand.from_bytes / sources.len();
            let wanted =
                own_row.map_or(0..operand.from_bytes, |row| row * row_bytes..(row + 1) * row_bytes);
            let pieces =
                Vec::from_iter(letters.iter().map(|letter| &letter.arrays[at][wanted.clone()]));
            let mut result = host_zeros(operand.to_bytes)?;
            if collective.kind.sums() {
                sum(operand.dtype, &pieces, &mut result);
            } else {
                for (place, piece) in result.chunks_mut(wanted.len()).zip(pieces) {
                    place.copy_from_slice(piece);
                }
            }
            queue.write(operand.to, &result)?;
        }
        Ok(())
    }
}

fn sum(dtype: DType, terms: &[&[u8]], total: &mut [u8]) {
    macro_rules! wrapping {
        ($int:ty) => {
            add(terms, total, |it| Wrapping(<$int>::from_le_bytes(it)), |it| it.0.to_le_bytes())
        };
    }
    macro_rules! in_f32 {
        ($half:ty) => {
            add(
                terms,
                total,
                |it| <$half>::from_le_bytes(it).to_f32(),
                |it| <$half>::from_f32(it).to_le_bytes(),
            )
        };
    }
    match (dtype, dtype.bytes()) {
        (DType::F16, _) => in_f32!(f16),
        (DType::Bf16, _) => in_f32!(bf16),
        (DType::F32, _) => add(terms, total, f32::from_le_bytes, f32::to_le_bytes),
        (DType::F64, _) => add(terms, total, f64::from_le_bytes, f64::to_le_bytes),
        (_, 1) => wrapping!(u8),
        (_, 4) => wrapping!(u32),
        _ => wrapping!(u64),
    }
}

fn add<T: Add<Output = T>, const N: usize>(
    terms: &[&[u8]],
    total: &mut [u8],
    read: impl Fn([u8; N]) -> T,
    write: impl Fn(T) -> [u8; N],
) {
    for (at, element) in total.as_chunks_mut().0.iter_mut().enumerate() {
        let own = terms.iter().map(|term| read(term.as_chunks().0[at]));
        *element = own.reduce(T::add).map_or([0; N], &write);
    }
}
