//! The routines: Fourier transforms and dense linear algebra. [`composite`](crate::composite) has
//! their algorithms, and [`autodiff`](crate::autodiff) their derivatives.

use super::require;
use crate::Type;

/// A function of the last axes of its arguments. Their other axes are a batch, which all share.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Routine {
    /// The discrete Fourier transform of signals that have these lengths along the last axes.
    Fft(FftKind, Vec<usize>),
    /// The lower triangular `L` for which `L Lᴴ` has the argument's lower triangle. It is NaN if that
    /// is not positive definite.
    Cholesky,
    /// The `X` for which `A X = B`. Only one triangle of `A` is read.
    TriangularSolve(Triangle),
    /// `P A = L U`, by partial pivoting. It returns `L` and `U` in one matrix, the row that each step
    /// swapped with, and the row of `A` that each row of `P A` is.
    Lu,
    /// `Q` and `R`, of which `Q` is square if they are complete.
    Qr {
        /// Whether `Q` spans the whole space.
        is_complete: bool,
    },
    /// The eigenvalues in ascending order, and the eigenvectors as columns, of the Hermitian matrix
    /// that has the argument's lower triangle.
    Eigh,
    /// `U`, the singular values in descending order, and `Vᴴ`.
    Svd {
        /// Whether `U` and `V` are square.
        is_complete: bool,
    },
    /// The Moore-Penrose pseudoinverse, without the singular values that are only rounding errors.
    Pseudoinverse,
    /// A part of a factorisation, in the form that LAPACK gives it.
    Lapack(Lapack),
}

/// The routines that JAX asks for under LAPACK's names. Each is differentiated as it is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lapack {
    /// `R` with the reflectors of `Q` below its diagonal, and their scalar factors.
    Geqrf,
    /// From those two, the first columns of `Q`.
    Orgqr,
    /// The reduction of the lower triangle to tridiagonal form: the matrix with the reflectors in it, the
    /// diagonal, the subdiagonal and the scalar factors.
    Sytrd,
    /// From right-hand sides and three diagonals, lowest first, the solutions. The first of the lowest
    /// and the last of the highest are not read.
    Gtsv {
        /// Whether a pivot that is nearly zero is made larger, as inverse iteration wants.
        perturbs: bool,
    },
}

/// Which Fourier transform. An inverse divides by the number of elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FftKind {
    /// Of a complex signal.
    Forward,
    /// To a complex signal.
    Inverse,
    /// Of a real signal. Along the last axis, only the first `n / 2 + 1` frequencies are kept.
    RealForward,
    /// From those to a real signal.
    RealInverse,
}

/// The part of a matrix that a solve reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Triangle {
    /// Whether it is the one below the diagonal.
    pub is_lower: bool,
    /// Whether the diagonal is taken to be 1.
    pub has_unit_diagonal: bool,
}

impl Triangle {
    /// The diagonal and what is below it.
    pub const LOWER: Self = Self { is_lower: true, has_unit_diagonal: false };
    /// The diagonal and what is above it.
    pub const UPPER: Self = Self::LOWER.transposed();
    /// What is below the diagonal.
    pub const UNIT_LOWER: Self = Self { is_lower: true, has_unit_diagonal: true };

    /// The same elements, in the matrix's transpose.
    pub const fn transposed(self) -> Self {
        Self { is_lower: !self.is_lower, ..self }
    }
}

impl Routine {
    /// What messages call it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Fft(..) => "fft",
            Self::Cholesky => "cholesky",
            Self::TriangularSolve(_) => "triangular_solve",
            Self::Lu => "lu",
            Self::Qr { .. } => "qr",
            Self::Eigh => "eigh",
            Self::Svd { .. } => "svd",
            Self::Pseudoinverse => "pinv",
            Self::Lapack(Lapack::Geqrf) => "geqrf",
            Self::Lapack(Lapack::Orgqr) => "orgqr",
            Self::Lapack(Lapack::Sytrd) => "sytrd",
            Self::Lapack(Lapack::Gtsv { .. }) => "gtsv",
        }
    }

    /// Says why it cannot take `args`, if it cannot.
    pub fn check(&self, args: &[Type]) -> Result<(), String> {
        let count = match self {
            Self::TriangularSolve(_) | Self::Lapack(Lapack::Orgqr) => 2,
            Self::Lapack(Lapack::Gtsv { .. }) => 4,
            _ => 1,
        };
        require!(args.len() == count, "it takes {count} arguments");
        let a = &args[0];
        if let Self::Fft(kind, lengths) = self {
            return kind.check(a, lengths);
        }
        require!(a.dtype.is_inexact(), "it does not take {}", a.dtype);
        let Some((batch, &[rows, columns])) = a.shape.split_last_chunk() else {
            return Err("it needs a matrix".into());
        };
        require!(rows.max(columns) <= 1 << 29, "a matrix can have at most 2^29 rows and columns");
        if matches!(
            self,
            Self::Cholesky | Self::TriangularSolve(_) | Self::Eigh | Self::Lapack(Lapack::Sytrd)
        ) {
            require!(rows == columns, "the matrix is not square");
        }
        for other in &args[1..] {
            let fits = match (self, other.shape.strip_prefix(batch).unwrap_or_default()) {
                (Self::TriangularSolve(_), &[size, _])
                | (Self::Lapack(Lapack::Gtsv { .. }), &[size]) => size == rows,
                (Self::Lapack(Lapack::Orgqr), &[reflectors]) => reflectors <= rows.min(columns),
                _ => false,
            };
            require!(fits && other.dtype == a.dtype, "{other} does not match the matrix");
        }
        Ok(())
    }
}

impl FftKind {
    fn check(self, x: &Type, lengths: &[usize]) -> Result<(), String> {
        let takes =
            if self == Self::RealForward { x.dtype.complex().real() } else { x.dtype.complex() };
        require!(x.dtype == takes, "it does not take {}", x.dtype);
        require!(
            lengths.iter().all(|&length| length <= 1 << 31),
            "a signal can have 2^31 elements"
        );
        let mut expected = lengths.to_vec();
        let last = expected.last_mut().ok_or("it needs an axis")?;
        if self == Self::RealInverse {
            *last = Self::kept(*last);
        }
        require!(x.shape.ends_with(&expected), "the last axes are not {expected:?}");
        Ok(())
    }

    /// How many frequencies a real transform of this `length` keeps.
    pub fn kept(length: usize) -> usize {
        if length == 0 { 0 } else { length / 2 + 1 }
    }
}
