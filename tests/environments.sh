#!/bin/sh
# Builds the environments that are named, each as .venv-NAME:
#   oldest      Python 3.10, and rollreg with the oldest dependencies that setup.cfg allows
#   lerobot-v3  LeRobot 0.7.1, which reads layout v3.0, with rollreg installed beside it
#   lerobot-v2  LeRobot 0.3.3, which reads layout v2.1
# An environment is kept for as long as this script and setup.cfg stay the same.
set -eu

cd "$(dirname "$0")/.."
recipe=$(cat tests/environments.sh setup.cfg | cksum)
uv="$PWD/.venv/bin/uv --quiet"

# PyPI's torch brings gigabytes of CUDA libraries. conda-forge has builds without them.
from_conda_forge() {
    if ! command -v micromamba > /dev/null; then
        echo "$0: micromamba is not on PATH. Install it, and run this again." >&2
        exit 1
    fi
    micromamba create --yes --quiet --prefix "$PWD/$folder" --channel conda-forge "$@"
}

# Only rollreg's own dependencies are held back. The tools of the tests take what fits those.
build_oldest() {
    from_conda_forge python=3.10 pytorch-cpu=2.1.2 numpy=1.26.0
    extras=torch,tensorflow,lerobot,minari,umi,rosbag,dask,hub,http,s3,gcs,gym
    $uv pip compile setup.cfg --python "$folder" --extra "$extras" --resolution lowest-direct \
        --annotation-style line --no-header | grep 'via.*rollreg' > "$folder/oldest.txt"
    $uv pip install --python "$folder" --constraint "$folder/oldest.txt" --editable ".[$extras]" \
        hypothesis 'minari[hdf5]' 'moto[s3,server]' opencv-python-headless pytest pytest-timeout \
        pytest-benchmark pytest-xdist scipy tensorflow-datasets==4.9.9 'tensorflow-metadata<1.18'
    # The tests compare with Minari 0.5.4, which asks for Python 3.11 but runs under 3.10.
    $uv pip install --python "$folder" --python-version 3.11 --no-deps minari==0.5.4
}

build_lerobot_v3() {
    from_conda_forge python=3.12 pytorch-cpu=2.10 torchvision=0.25 torchcodec=0.10 'numpy<2.3'
    $uv pip install --python "$folder" 'lerobot[dataset,accelerate-dep,diffusion]==0.7.1' \
        --editable '.[lerobot,hdf5,rosbag,zarr,torch]'
}

# LeRobot 0.3.3 requires simulators and robot drivers that its dataset reader never imports.
build_lerobot_v2() {
    "${PYTHON:-python3.11}" -m venv "$folder"
    "$folder/bin/python" -m pip install --quiet torch==2.13.0 datasets==3.6.0 \
        'huggingface-hub<0.36' 'av>=15,<16' jsonlines pillow 'numpy<2.4'
    "$folder/bin/python" -m pip install --quiet --no-deps lerobot==0.3.3 torchvision==0.22.1
}

for name in "$@"; do
    folder=.venv-$name
    if [ "$(cat "$folder/recipe" 2> /dev/null)" = "$recipe" ]; then
        echo "$folder is up to date"
        continue
    fi
    echo "Building $folder"
    rm -rf "$folder"
    "build_$(echo "$name" | tr - _)"
    echo "$recipe" > "$folder/recipe"
done
