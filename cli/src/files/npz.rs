//! NumPy's `.npz` format, which is a zip archive of `.npy` files.

use minxla::tooling::files::{Outcome, read_npy, write_npy};
use minxla_compiler::Literal;
use std::io::{Cursor, Read, Write};

pub(super) fn read(mut file: impl Read) -> Outcome<Vec<(String, Literal)>> {
    // Its index is at its end, and it may be a pipe.
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes))
        .map_err(|error| format!("not a whole .npz file: {error}"))?;
    let mut arrays = Vec::new();
    for at in 0..archive.len() {
        let member = archive.by_index(at)?;
        if let Some(name) =
            String::from_utf8_lossy(member.name_raw()).strip_suffix(".npy").map(String::from)
        {
            let array = read_npy(member).map_err(|why| format!("`{name}`: {why}"))?;
            arrays.push((name, array));
        }
    }
    Ok(arrays)
}

pub(super) fn write(arrays: &[(String, Literal)], file: &mut dyn Write) -> Outcome<()> {
    let mut archive = zip::ZipWriter::new_stream(file);
    let options = zip::write::SimpleFileOptions::default()
        .compression_method(zip::CompressionMethod::Stored)
        .large_file(true);
    for (name, array) in arrays {
        archive.start_file(format!("{name}.npy"), options)?;
        write_npy(array, &mut archive)?;
    }
    archive.finish()?;
    Ok(())
}
