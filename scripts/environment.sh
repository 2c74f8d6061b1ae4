# Sourced by the other scripts: `use_environment EXTRAS` puts a private virtual environment,
# with the package and those extras, first on PATH, and moves to the project's root.
use_environment() {
    cd "$(dirname "${BASH_SOURCE[0]}")/.."
    local stamp=".venv/installed-$1"
    [ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
    if ! cmp -s pyproject.toml "$stamp"; then
        echo "Installing fastanova[$1] into .venv ..." >&2
        .venv/bin/python -m pip install --quiet --editable ".[$1]"
        cp pyproject.toml "$stamp"
    fi
    export PATH="$PWD/.venv/bin:$PATH"
}
