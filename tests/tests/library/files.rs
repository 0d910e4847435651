//! Arrays and programs in files.

use super::{SIM, counting, floats};
use minxla::{Array, Code, DType, Precision, io, nn, random, stablehlo, tree, vmap};
use std::collections::BTreeMap;
use std::fs;

#[test]
fn every_type_comes_back_from_both_formats() {
    let folder = tempfile::tempdir().unwrap();
    let (one, all) = (folder.path().join("x.npy"), folder.path().join("x.safetensors"));
    let of = |&dtype: &DType| {
        [&[2, 3][..], &[], &[0, 1]].map(|shape| (counting(shape) + 1).astype(dtype))
    };
    let arrays = Vec::from_iter(DType::ALL.iter().map(of));
    io::save(&all, &arrays).unwrap();
    let back = io::restore(&all, &tree::map(&arrays, Array::zeros_like)).unwrap();
    for (array, back) in tree::arrays(&arrays).iter().zip(tree::arrays(&back)) {
        let assert_same = |back: Array| {
            assert_eq!(format!("{back:?} {back}"), format!("{array:?} {array}"));
        };
        assert_same(back);
        if array.dtype().unwrap().is_narrow() {
            assert_eq!(io::save_npy(&one, array).unwrap_err().code(), Code::FileUnwritable);
        } else {
            io::save_npy(&one, array).unwrap();
            assert_same(io::load_npy(&one).unwrap());
        }
    }
}

#[test]
fn a_file_names_arrays_by_their_paths_and_states_its_version() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x.safetensors");
    let model = tree::to_device(&vec![nn::Dense::new(&random::key(0), 2, 3)], &SIM);
    io::save(&path, &(model.clone(), nn::Sgd::new(&model, 0.1))).unwrap();
    let names = Vec::from_iter(io::load(&path).unwrap().into_keys());
    assert_eq!(
        names,
        ["0.0.bias", "0.0.weight", "1.rate", "1.velocity.0.bias", "1.velocity.0.weight"]
    );
    assert!(String::from_utf8_lossy(&fs::read(&path).unwrap()).contains(r#"{"minxla":"1"}"#));
}

#[test]
fn a_bad_file_is_named_and_a_failed_save_leaves_the_old_one() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("x");
    assert_eq!(io::load(&path).unwrap_err().code(), Code::FileUnreadable);
    assert_eq!(io::load(folder.path()).unwrap_err().code(), Code::FileUnreadable);
    let x = counting(&[4]);
    io::save(&path, &(x.clone(),)).unwrap();
    let whole = fs::read(&path).unwrap();

    let clash = BTreeMap::from([
        ("a", BTreeMap::from([("b.c", x.clone())])),
        ("a.b", BTreeMap::from([("c", x.clone())])),
    ]);
    assert!(io::save(&path, &clash).unwrap_err().message().ends_with("`a.b.c` is taken"));
    assert_eq!(io::save(&path, &x.get(9)).unwrap_err().code(), Code::InvalidOperation);
    assert_eq!(fs::read(&path).unwrap(), whole);
    assert!(io::restore(&path, &x).unwrap_err().message().ends_with("it has no array `array`"));
    assert!(
        io::restore(&path, &(x.get(1..),))
            .unwrap_err()
            .message()
            .ends_with("`0` is f32[4], not f32[3]")
    );

    io::save_npy(&path, &x).unwrap();
    let npy = fs::read(&path).unwrap();
    type Load = fn(&std::path::Path) -> minxla::Result<()>;
    let loads: [Load; 2] = [|path| io::load(path).map(drop), |path| io::load_npy(path).map(drop)];
    for (load, [own, other]) in loads.into_iter().zip([[&whole, &npy], [&npy, &whole]]) {
        for bytes in (0..own.len())
            .map(|end| own[..end].to_vec())
            .chain([other.clone(), [own, &[0][..]].concat()])
        {
            fs::write(&path, &bytes).unwrap();
            assert_eq!(
                load(&path).unwrap_err().code(),
                Code::FileInvalid,
                "{}",
                bytes.escape_ascii()
            );
        }
    }
}

#[test]
fn a_program_keeps_what_it_captured_and_never_changes_its_arguments() {
    let (weights, x) = (counting(&[3]) + 1, counting(&[3]));
    let text = stablehlo::export(|x: &Array| x * &weights, &x).unwrap();
    let donating =
        text.replacen("%0: tensor<3xf32>", "%0: tensor<3xf32> {jax.buffer_donor = true}", 1);
    assert_ne!(donating, text);
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("f.mlir"), format!("\u{feff}{donating}")).unwrap();
    let program = stablehlo::Program::load(folder.path().join("f.mlir"), Precision::Full).unwrap();
    let call = |x: &Array| program.call(std::slice::from_ref(x)).remove(0);

    assert_eq!(program.parameters(), [(&[3][..], DType::F32)]);
    assert_eq!([&call(&x), &x].map(floats), [[0.0, 2.0, 6.0], [0.0, 1.0, 2.0]]);
    assert_eq!(floats(&vmap(call)(&counting(&[2, 3]))), [0.0, 2.0, 6.0, 3.0, 8.0, 15.0]);
    assert!(
        call(&x.get(1..)).shape().unwrap_err().message().ends_with("argument 0 must be f32[3]")
    );
    assert!(program.call(&[])[0].shape().unwrap_err().message().ends_with("arguments must be 1"));
}
