//! `io::Checkpoint`.

use super::{CPU, SIM, assert_close, floats, noise};
use minxla::io::{self, Checkpoint, Layout};
use minxla::{Array, Conv, DType, Device, jit_mut, nn, random};
use std::collections::BTreeMap;
use std::path::Path;

fn save(path: &Path, arrays: &[(&str, &Array)]) {
    let named = arrays.iter().map(|&(name, array)| (name.to_string(), array.clone()));
    io::save(path, &BTreeMap::from_iter(named)).unwrap();
}

fn complaint<T>(outcome: minxla::Result<T>) -> String {
    outcome.err().unwrap().to_string()
}

#[test]
fn shards_give_layers_in_pytorchs_layout() {
    let folder = tempfile::tempdir().unwrap();
    let [linear, bias, filter] =
        [&[4, 4][..], &[4], &[4, 3, 2]].map(|shape| noise(shape, 1).astype(DType::Bf16));
    save(
        &folder.path().join("a.safetensors"),
        &[("net.fc.weight", &linear), ("net.conv.weight", &filter)],
    );
    save(&folder.path().join("b.safetensors"), &[("net.fc.bias", &bias)]);
    let index = folder.path().join("model.safetensors.index.json");
    let map = r#"{"weight_map": {"net.fc.weight": "a.safetensors", "net.conv.weight": "a.safetensors",
        "net.fc.bias": "b.safetensors"}}"#;
    std::fs::write(&index, format!("\u{feff}{map}")).unwrap();

    let net = Checkpoint::open(folder.path()).unwrap().cast(DType::F32).to_device(&SIM).at("net");
    assert_eq!(Vec::from_iter(net.names()), ["conv.weight", "fc.bias", "fc.weight"]);
    let x = noise(&[1, 5, 4], 2);
    let want = x.matmul(&linear.t()) + &bias;
    assert_close(&net.dense("fc").unwrap().apply(&x), &want, 1e-6);
    let template = nn::Dense::new(&random::key(0), 4, 4);
    assert_close(
        &net.at("fc").restore(&template, Layout::OutputsFirst).unwrap().apply(&x),
        &want,
        1e-6,
    );

    let stored = |options| net.convolution("conv", options).unwrap().weight;
    assert_close(&stored(Conv::new()), &filter.transpose([2, 1, 0]), 0.0);
    assert_close(&stored(Conv::new().transposed()), &filter.transpose([2, 0, 1]), 0.0);
    let grouped = stored(Conv::new().transposed().groups(2));
    assert_close(&grouped.get((.., .., 3..)), &filter.get(2..).transpose([2, 0, 1]), 0.0);

    assert!(net.clone().rename(|name| name.replace("fc", "head")).unwrap().contains("head.bias"));
    assert!(complaint(net.clone().rename(|_| "one".into())).contains("both renamed"));
    assert!(complaint(net.dense("conv")).contains("not a matrix"));
    assert!(
        complaint(Checkpoint::open(&index).unwrap().dense("fc")).contains("it has `net.fc.weight`")
    );
    std::fs::write(&index, map.replace("b.safe", "../b.safe")).unwrap();
    assert!(complaint(Checkpoint::open(&index)).contains("not beside it"));
    std::fs::write(&index, map.replace("b.safe", "c.safe")).unwrap();
    assert!(complaint(Checkpoint::open(&index)).contains("c.safetensors"));
}

#[test]
fn the_cpu_uses_a_file_where_it_is_and_never_changes_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    save(file.path(), &[("x", &Array::ones([1 << 16], DType::F32))]);
    let device = Device::open("cpu").unwrap();
    let checkpoint = Checkpoint::open(file.path()).unwrap().to_device(&device);
    let mut x = checkpoint.array("x").unwrap();
    assert_eq!(floats(&x.sum_all()), [65536.0]);
    assert!(device.memory().peak < 1 << 16);

    jit_mut(|x: &mut Array, (): &()| *x = x.set(0, 5.0))(&mut x, &()).unwrap();
    save(file.path(), &[("x", &x)]);
    assert_eq!([x, checkpoint.array("x").unwrap()].map(|it| floats(&it.get(0))), [[5.0], [1.0]]);
}

#[test]
fn an_unknown_type_or_an_odd_address_spoils_no_other_array() {
    let header = r#"{"odd":{"dtype":"Q3_K","shape":[8],"data_offsets":[0,3]},
        "none":{"dtype":"F32","shape":[0],"data_offsets":[3,3]},
        "x":{"dtype":"F32","shape":[1],"data_offsets":[3,7]}}"#;
    for padding in 0..4 {
        let header = header.to_owned() + &" ".repeat(padding);
        let length = (header.len() as u64).to_le_bytes();
        let bytes = [&length, header.as_bytes(), &[0; 3], &2f32.to_le_bytes()].concat();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), &bytes).unwrap();

        for checkpoint in [Checkpoint::open(file.path()), Checkpoint::from_bytes(bytes.clone())] {
            let checkpoint = checkpoint.unwrap().to_device(&CPU);
            assert_eq!(floats(&checkpoint.array("x").unwrap().square()), [4.0]);
            assert_eq!(floats(&checkpoint.array("none").unwrap().sum_all()), [0.0]);
            assert!(complaint(checkpoint.array("odd")).contains("Q3_K, which minxla lacks"));
        }
        let loaded = io::load(file.path()).unwrap();
        assert!(floats(&loaded["x"]) == [2.0] && loaded["odd"].shape().is_err());
        assert!(
            complaint(Checkpoint::from_bytes(bytes[..bytes.len() - 1].to_vec()))
                .contains("cut short")
        );
    }
}
