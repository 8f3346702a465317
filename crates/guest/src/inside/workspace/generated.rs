//! Which folders tools fill. A name that source code could have counts only with a tool's own file.

use std::path::Path;

const DEPENDENCIES: [&str; 22] = [
    ".cache",
    ".dart_tool",
    ".eggs",
    ".gradle",
    ".hypothesis",
    ".mypy_cache",
    ".next",
    ".nox",
    ".npm",
    ".nuxt",
    ".parcel-cache",
    ".pnpm-store",
    ".pytest_cache",
    ".ruff_cache",
    ".svelte-kit",
    ".terraform",
    ".tox",
    ".turbo",
    ".venv",
    "__pycache__",
    "bower_components",
    "node_modules",
];

/// `folder` is from `root`.
pub fn holds_dependencies(root: &Path, folder: &Path) -> bool {
    let marks: &[&str] = match name_of(folder) {
        "venv" | "env" => &["pyvenv.cfg"],
        "target" => &["CACHEDIR.TAG"],
        "build" => &["CMakeCache.txt"],
        "vendor" => &["modules.txt", "autoload.php", "bundle"],
        name => return DEPENDENCIES.contains(&name),
    };
    has_any(&root.join(folder), marks)
}

pub fn holds_build_output(root: &Path, folder: &Path) -> bool {
    match name_of(folder) {
        "dist" => {
            folder == Path::new("dist")
                || has_any(&root.join(folder), &["../package.json", "../pyproject.toml"])
        }
        "coverage" => has_any(&root.join(folder), &["lcov.info", "coverage-final.json"]),
        _ => false,
    }
}

fn name_of(folder: &Path) -> &str {
    folder.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn has_any(folder: &Path, names: &[&str]) -> bool {
    names.iter().any(|name| folder.join(name).symlink_metadata().is_ok())
}
