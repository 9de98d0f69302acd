//! Finding a backend's library, and checking its table.

use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use grainline_backend::{ABI_VERSION, ENTRY_POINT, Table};
use libloading::Library;

use crate::device_error::{DeviceError, Result};

const LONGEST_NAME: usize = 32;

/// The family in a name such as `cuda` or `cuda-vmm`. Names come from flow directories, and the
/// family becomes part of a path, so only short words pass.
pub(crate) fn family(name: &str) -> Result<&str> {
    let is_word = |word: &str| {
        !word.is_empty()
            && word
                .bytes()
                .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
    };
    if name.len() <= LONGEST_NAME && name.split('-').all(is_word) {
        return Ok(name.split_once('-').map_or(name, |(family, _)| family));
    }
    Err(DeviceError::Invalid(format!(
        "{:?} is not a payload backend's name, which is at most {LONGEST_NAME} lower-case \
         letters, digits and hyphens",
        &name[..name.floor_char_boundary(2 * LONGEST_NAME)]
    )))
}

/// Loads a family's library for the life of the process: drivers do not survive being unloaded.
pub(super) fn load(family: &str) -> Result<(&'static Table, PathBuf)> {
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
    // SAFETY: every version of the table starts with these two words.
    let [version, size] = unsafe { table.cast::<[u32; 2]>().read() };
    if version != ABI_VERSION {
        return Err(DeviceError::Version {
            path: path.clone(),
            found: version,
            needed: ABI_VERSION,
        });
    }
    let (size, needed) = (size as usize, size_of::<Table>());
    if size < needed {
        return Err(unloadable(format!(
            "its table has {size} bytes of the {needed} needed"
        )));
    }
    // SAFETY: the table is this long, and all of it is the size of a pointer or two half such.
    let words =
        unsafe { std::slice::from_raw_parts(table.cast::<usize>(), needed / size_of::<usize>()) };
    if words.contains(&0) {
        return Err(unloadable("its table lacks a function".into()));
    }
    let path = object_holding(entry as *const c_void).unwrap_or_else(|| path.clone());
    // SAFETY: the table is complete, and lives as long as its library.
    Ok((unsafe { &*table }, path))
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

/// The calling thread's last failure in a backend.
pub(super) fn last_error(table: &Table) -> String {
    // SAFETY: the backend returns null or a string that lasts until this thread's next failure.
    unsafe {
        let text = (table.last_error)();
        if text.is_null() {
            "no cause given".into()
        } else {
            CStr::from_ptr(text).to_string_lossy().into()
        }
    }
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
