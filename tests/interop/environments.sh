#!/bin/sh
# Builds the two environments in which LeRobot itself reads what rollreg wrote:
#   .venv-lerobot-v3  LeRobot 0.6.1, which reads layout v3.0
#   .venv-lerobot-v2  LeRobot 0.3.3, which reads layout v2.1
# An environment is kept for as long as this script, its recipe, stays the same.
set -eu

recipe=$(cksum < "$0")
cd "$(dirname "$0")/../.."

# pip's build of torchcodec needs FFmpeg's libraries and a matching torch, which conda-forge has.
build_v3() {
    if ! command -v micromamba > /dev/null; then
        echo "$0: micromamba is not on PATH. Install it, and run this again." >&2
        exit 1
    fi
    micromamba create --yes --quiet --prefix "$PWD/$1" --channel conda-forge \
        python=3.12 pip pytorch-cpu=2.10 torchvision=0.25 torchcodec=0.10 'numpy<2.3'
    "$1/bin/python" -m pip install --quiet 'lerobot[dataset,accelerate-dep]==0.6.1'
}

# LeRobot 0.3.3 requires simulators and robot drivers that its dataset reader never imports.
build_v2() {
    "${PYTHON:-python3}" -m venv "$1"
    "$1/bin/python" -m pip install --quiet torch==2.13.0 datasets==3.6.0 \
        'huggingface-hub<0.36' 'av>=15,<16' jsonlines pillow 'numpy<2.4'
    "$1/bin/python" -m pip install --quiet --no-deps lerobot==0.3.3 torchvision==0.22.1
}

for version in v3 v2; do
    folder=.venv-lerobot-$version
    if [ "$(cat "$folder/recipe" 2> /dev/null)" = "$recipe" ]; then
        echo "$folder is up to date"
        continue
    fi
    echo "Building $folder"
    rm -rf "$folder"
    "build_$version" "$folder"
    echo "$recipe" > "$folder/recipe"
done
