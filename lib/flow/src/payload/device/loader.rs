//! Finding a backend's library, and checking its table.

use std::ffi::{OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use grainline_backend::{ABI_VERSION, ENTRY_POINT, Table};
use libloading::Library;

use crate::device_error::{DeviceError, Result};
use crate::error::quoted;

const LONGEST_NAME: usize = 32;

/// The family in a name such as `cuda` or `cuda-vmm`. Names come from flow directories, and the
/// family becomes part of a path, so only short words pass.
pub(crate) fn family(name: &str) -> Result<&str> {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(allowed);
    ensure!(
        name.len() <= LONGEST_NAME && name.split('-').all(is_word),
        "{} is not the name of a payload backend, such as host or cuda: that is at most \
         {LONGEST_NAME} lower-case letters, digits and hyphens",
        quoted(name)
    );
    Ok(name.split_once('-').map_or(name, |(family, _)| family))
}

/// Loads a family's library for the life of the process: drivers do not survive being unloaded.
pub(super) fn load(family: &str) -> Result<(Table, PathBuf)> {
    let file = PathBuf::from(format!("libmxl-payload-{family}.so"));
    let searched = search_path();
    // Cargo cannot put hyphens in a library's name, so a build tree has the second spelling.
    let names = [&file, &PathBuf::from(format!("libmxl_payload_{family}.so"))];
    let found = searched
        .iter()
        .flat_map(|folder| names.map(|name| folder.join(name)))
        .find(|path| path.is_file());
    let path = found.as_ref().unwrap_or(&file);
    let unloadable = |cause: String| DeviceError::Unloadable {
        path: path.clone(),
        cause,
    };

    // SAFETY: a library of this name, in these places, is part of the installation.
    let library = unsafe { Library::new(path) }.map_err(|error| {
        // The loader's message starts with whichever file it missed, which may be a dependency.
        let cause = error.to_string();
        match found.is_none() && cause.starts_with(&format!("{}:", file.display())) {
            true => DeviceError::NotInstalled {
                backend: family.into(),
                searched: searched.clone(),
            },
            false => unloadable(cause),
        }
    })?;
    // SAFETY: every version of the entry point has this signature.
    let entry = *unsafe {
        library.get::<unsafe extern "C" fn() -> *const Table>(ENTRY_POINT.to_bytes_with_nul())
    }
    .map_err(|error| unloadable(error.to_string()))?;
    std::mem::forget(library);
    // SAFETY: the entry point takes nothing, and its library stays loaded.
    let table = unsafe { entry() };
    if table.is_null() {
        return Err(unloadable("it returned no table".into()));
    }
    // SAFETY: every version of the table starts with its version.
    let version = unsafe { table.cast::<u32>().read() };
    if version != ABI_VERSION {
        return Err(DeviceError::Version {
            path: path.clone(),
            found: version,
            needed: ABI_VERSION,
        });
    }
    // SAFETY: the table is of this version, and its library stays loaded.
    let table = unsafe { Table::read(table) }.map_err(unloadable)?;
    let path = object_holding(entry as *const c_void).unwrap_or_else(|| path.clone());
    Ok((table, path))
}

fn search_path() -> Vec<PathBuf> {
    let mut folders = Vec::new();
    // SAFETY: the call has no preconditions.
    let privileged = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    if let Some(list) = std::env::var_os("MXL_PAYLOAD_PLUGIN_PATH").filter(|_| !privileged) {
        folders
            .extend(std::env::split_paths(&list).filter(|folder| !folder.as_os_str().is_empty()));
    }
    let homes = [
        object_holding(search_path as *const c_void),
        std::env::current_exe().ok(),
    ];
    for folder in homes.iter().flatten().filter_map(|home| home.parent()) {
        let parent = folder.parent().unwrap_or(folder);
        for folder in [folder, parent, &parent.join("lib")] {
            if !folders.iter().any(|known| known == folder) {
                folders.push(folder.into());
            }
        }
    }
    folders
}

/// The file that some code was mapped from. The kernel is asked, because the loader only knows the
/// name that it was given, which may be relative or a program's `argv[0]`.
fn object_holding(code: *const c_void) -> Option<PathBuf> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    maps.split(|&byte| byte == b'\n').find_map(|line| {
        let range = str::from_utf8(line.split(|&byte| byte == b' ').next()?).ok()?;
        let (start, end) = range.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        let path = &line[line.iter().position(|&byte| byte == b'/')?..];
        range
            .contains(&code.addr())
            .then(|| Path::new(OsStr::from_bytes(path)).into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_short_words_name_a_backend() {
        assert_eq!(family("cuda").unwrap(), "cuda");
        assert_eq!(family("cuda-vmm").unwrap(), "cuda");
        for name in [
            "",
            "-",
            "cuda-",
            "../cuda",
            "a/b",
            "CUDA",
            "cuda\0",
            "é",
            &"é".repeat(500),
        ] {
            assert!(
                matches!(family(name), Err(DeviceError::Invalid(_))),
                "{name:?}"
            );
        }
    }

    #[test]
    fn a_missing_backend_names_the_places_searched() {
        let Err(DeviceError::NotInstalled { searched, .. }) = load("absent") else {
            panic!("expected NotInstalled");
        };
        let exe = std::env::current_exe().unwrap();
        assert!(
            searched
                .iter()
                .any(|folder| Some(&**folder) == exe.parent())
        );
    }
}
