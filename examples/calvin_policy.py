"""Convert CALVIN, and train a language-conditioned policy that predicts chunks of actions.

Needs the `tensorflow` extra.
"""

import argparse
import tempfile
from pathlib import Path

import keras
import tensorflow as tf
from keras import layers

import rollreg as rr
from rollreg.transforms import Normalize, NormalizePixels

CHUNK, STEPS = 8, 200
INPUTS = ("rgb_gripper", "robot_obs", "instruction")


def make_policy(specs, instructions):
    """From a picture, the robot's state and the instruction, to the next actions."""
    words = layers.TextVectorization(output_mode="multi_hot")
    words.adapt(instructions)
    dtypes = {name: "string" if specs[name].kind == "text" else "float32" for name in INPUTS}
    inputs = {n: keras.Input(specs[n].shape, dtype=dtypes[n], name=n) for n in INPUTS}
    seen = layers.Conv2D(16, 5, strides=4, activation="relu")(inputs["rgb_gripper"])
    parts = layers.GlobalAveragePooling2D()(seen), inputs["robot_obs"], words(inputs["instruction"])
    hidden = layers.Dense(128, activation="relu")(layers.Concatenate()(parts))
    chunk, width = specs["actions"].shape
    return keras.Model(inputs, layers.Reshape((chunk, width))(layers.Dense(chunk * width)(hidden)))


def main(source, work):
    """Convert into `work`, train, and save what a deployed policy needs to undo the scaling."""
    calvin = rr.open(source, "calvin", split="training" if rr.splits(source) else None)
    rr.convert(calvin, work / "tfrecords", "calvin-tfrecord")
    # Records suit a reader that streams. Shuffled windows are far faster from a packed store.
    rr.convert(calvin.select(*INPUTS, "actions"), work / "packed", "packed")
    data = rr.open(work / "packed")

    stats = rr.stats(data, ["robot_obs", "actions"])
    actions = Normalize.from_stats(stats["actions"], "q01_q99", skip=[-1], clip=True)
    actions.save(work / "actions.json")
    state, pixels = Normalize.from_stats(stats["robot_obs"]), NormalizePixels(0.5, 0.5)
    scaled = data.map({"actions": actions, "robot_obs": state, "rgb_gripper": pixels})
    samples = scaled.windows({"actions": range(CHUNK)}, pad="edge")

    keras.utils.set_random_seed(0)
    policy = make_policy(samples.specs, [episode["instruction"][0] for episode in data.episodes])
    optimizer = keras.optimizers.Adam(3e-3)

    @tf.function
    def learn(batch):
        with tf.GradientTape() as tape:
            errors = policy({name: batch[name] for name in INPUTS}) - batch["actions"]
            loss = tf.reduce_mean(tf.boolean_mask(errors, batch["actions_valid"]) ** 2)
        optimizer.apply(tape.gradient(loss, policy.trainable_weights), policy.trainable_weights)
        return loss

    batches = samples.batches(32, shuffle=True, drop_last=True).to_tensorflow()
    losses = [float(learn(batch)) for batch in batches.repeat().take(STEPS)]
    print(f"first loss {losses[0]:.4f}, last loss {losses[-1]:.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calvin", nargs="?", help="a split, a root or the zip; else a sample")
    parser.add_argument("--work", type=Path, help="a folder to keep the conversions in")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        source = args.calvin or rr.sample("calvin", Path(temporary, "sample"))
        main(source, args.work or Path(temporary))
