//! Makes a call of a routine, with its algorithm as the decomposition.

use super::{fft, linalg};
use crate::ops::{Call, Lapack, Routine};
use crate::{Term, Trace};

/// The results of `routine` on `args`, or why it cannot take those.
pub fn call<'t>(routine: Routine, args: &[Term<'t>]) -> Result<Vec<Term<'t>>, String> {
    let types = Vec::from_iter(args.iter().map(|arg| arg.ty()));
    routine.check(&types)?;
    let decomposition = Trace::build(&types, |_, args| match routine {
        Routine::Fft(kind, ref lengths) => vec![fft::fft(args[0], kind, lengths)],
        Routine::Cholesky => vec![linalg::cholesky(args[0])],
        Routine::TriangularSolve(triangle) => {
            vec![linalg::triangular_solve(args[0], args[1], triangle)]
        }
        Routine::Lu => linalg::lu(args[0]).to_vec(),
        Routine::Qr { is_complete } => linalg::qr(args[0], is_complete).to_vec(),
        Routine::Eigh => linalg::eigh(args[0]).to_vec(),
        Routine::Svd { is_complete } => linalg::svd(args[0], is_complete).to_vec(),
        Routine::Pseudoinverse => vec![linalg::pseudoinverse(args[0])],
        Routine::Lapack(Lapack::Geqrf) => linalg::geqrf(args[0]).to_vec(),
        Routine::Lapack(Lapack::Orgqr) => vec![linalg::orgqr(args[0], args[1])],
        Routine::Lapack(Lapack::Sytrd) => linalg::sytrd(args[0]).to_vec(),
        Routine::Lapack(Lapack::Gtsv { perturbs }) => {
            vec![linalg::gtsv(args[0], [args[1], args[2], args[3]], perturbs)]
        }
    });
    let trace = args[0].trace();
    let decomposition =
        decomposition.map_err(|error| trace.fail(error).reason().to_owned())?.into();
    let results =
        trace.apply_all(Call::Routine { routine, operands: types, decomposition }.into(), args);
    trace.check().map(|()| results).map_err(|error| error.reason().to_owned())
}
