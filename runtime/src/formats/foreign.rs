//! Files that people hand us in the place of a program or of arrays, and that we do not read.

use minxla_toolchain::text::decode;

/// What such a file is, and how to get one that we read.
pub struct ForeignFormat {
    pub what: &'static str,
    pub fix: &'static str,
}

const ONNX: ForeignFormat = ForeignFormat {
    what: "an ONNX model",
    fix: "export the model from its framework as StableHLO, and its weights as .safetensors",
};
const TFLITE: ForeignFormat = ForeignFormat { what: "a TensorFlow Lite model", ..ONNX };
const GZIP: ForeignFormat = ForeignFormat { what: "compressed with gzip", fix: "run gunzip on it" };
const HTML: ForeignFormat = ForeignFormat {
    what: "a web page",
    fix: "download the file itself; its site may want you to log in first",
};
const GGUF: ForeignFormat = ForeignFormat {
    what: "a GGUF model",
    fix: "use the .safetensors weights that it was converted from",
};
const PYTORCH: ForeignFormat = ForeignFormat {
    what: "a PyTorch file, made by torch.save",
    fix: "load it in Python, and save its tensors with \
          safetensors.torch.save_file(tensors, path, {\"format\": \"pt\"})",
};
const PICKLE: ForeignFormat = ForeignFormat {
    what: "a Python pickle",
    fix: "load it in Python, and save its arrays with safetensors.numpy.save_file",
};
const HDF5: ForeignFormat = ForeignFormat {
    what: "an HDF5 file",
    fix: "open it with h5py, and save its arrays with safetensors.numpy.save_file",
};
const SHARD_INDEX: ForeignFormat = ForeignFormat {
    what: "the index of a sharded checkpoint, with no arrays of its own",
    fix: "open it with `io::Checkpoint`, or give the command each of the files that its `weight_map` names",
};
const LFS_POINTER: ForeignFormat = ForeignFormat {
    what: "a Git LFS pointer, and not the file that it stands for",
    fix: "run `git lfs pull` in its repository, or download the file itself",
};

/// The pickled number with which `torch.save` began a file before it wrote zip archives.
const PYTORCH_MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

/// The format of the file that begins with `start`, if it is a well-known one that we do not read.
pub fn identify(start: &[u8]) -> Option<ForeignFormat> {
    match start {
        // A .safetensors file starts with a length, whose low bytes can look like any magic number.
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => None,
        [b'G', b'G', b'U', b'F', ..] => Some(GGUF),
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => Some(TFLITE),
        [0x1f, 0x8b, 8, ..] => Some(GZIP),
        [0x89, b'H', b'D', b'F', ..] => Some(HDF5),
        [b'P', b'K', 3, 4, ..] => is_pytorch_archive(start).then_some(PYTORCH),
        [0x80, 2..=5, rest @ ..] if rest.starts_with(PYTORCH_MAGIC) => Some(PYTORCH),
        [0x80, 2..=5, ..] => Some(PICKLE),
        // Protocol buffers have no magic number. These are the tag and the value of a ModelProto's
        // `ir_version`, and the tag of one of its next fields.
        [0x08, 1..=31, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a | 0x42, ..] => Some(ONNX),
        _ => identify_text(decode(start).trim_start()),
    }
}

fn identify_text(start: &str) -> Option<ForeignFormat> {
    if start.starts_with("version https://git-lfs") {
        Some(LFS_POINTER)
    } else if start.starts_with('{') && start.contains("\"weight_map\"") {
        Some(SHARD_INDEX)
    } else if ["<!doctype html", "<html"].iter().any(|tag| start.to_lowercase().starts_with(tag)) {
        Some(HTML)
    } else {
        None
    }
}

/// Whether the first member of a zip archive is PyTorch's pickle, or TorchScript's first tensor.
fn is_pytorch_archive(start: &[u8]) -> bool {
    /// Where a member's header has the length of its name, then another length, then the name.
    const NAME_LENGTH_OFFSET: usize = 26;
    let Some([low, high, _, _, rest @ ..]) = start.get(NAME_LENGTH_OFFSET..) else {
        return false;
    };
    let name = rest.get(..u16::from_le_bytes([*low, *high]).into());
    name.is_some_and(|name| name.ends_with(b"data.pkl") || name.ends_with(b"/data/0"))
}
