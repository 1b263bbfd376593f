"""A bag's steps follow its leading topic, by the messages' own stamps."""

import numpy as np
import pytest

import rollreg as rr
from tests.formats.bags import counting, image, joints, message, open_bag, stamped, text, write_bag


def camera(stamps, recorded=None, topic="/cam"):
    """Frames that show their numbers. Without `recorded`, they arrive at once."""
    frames = (image(np.full((2, 2, 3), n, np.uint8)) for n in range(256))
    times = zip(stamps if recorded is None else recorded, stamps, frames, strict=False)
    return [(time, topic, stamped(stamp, frame)) for time, stamp, frame in times]


def states(stamps, recorded=None, clock=0):
    """Joint states whose position is their stamp."""
    times = zip(stamps if recorded is None else recorded, stamps, strict=True)
    return [(time, "/joint_states", stamped(t + clock, joints(a=t))) for time, t in times]


def unstamped(messages):
    return [(time, topic, value | {"stamp": 0}) for time, topic, value in messages]


def frames_shown(data, field="cam"):
    return data[:][field][:, 0, 0, 0].tolist()


def positions(data):
    return data[:]["joint_states/position"][:, 0].tolist()


def jittered(times, period):
    return times + np.random.default_rng(0).uniform(0, 0.9 * period, len(times))


def in_bursts(times, period, size=6):
    count = np.arange(len(times))
    return (count // size + 1) * size * period + count % size * 0.2


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ros1", "mcap"])
@pytest.mark.parametrize("fps", [7.5, 30, 50])
@pytest.mark.parametrize("delayed", [jittered, in_bursts])
def test_a_late_recorder_loses_no_frame(tmp_path, kind, fps, delayed):
    times = np.arange(62) * 1000 / fps
    recorded = delayed(times, 1000 / fps)
    data = open_bag(tmp_path, camera(times, recorded) + states(times, recorded), kind)
    assert (data.meta["fps"], frames_shown(data), positions(data)) == (
        fps,
        list(range(62)),
        list(times),
    )


@pytest.mark.parametrize("delayed", [jittered, in_bursts])
def test_without_stamps_each_message_is_still_one_step(tmp_path, delayed):
    times = np.arange(62) * 1000 / 30
    data = open_bag(tmp_path, unstamped(camera(times, delayed(times, 1000 / 30))))
    assert (data.meta["fps"], frames_shown(data)) == (30, list(range(62)))


def test_stamps_that_go_back_are_not_used(tmp_path):
    times = np.arange(0, 1000, 100.0)
    data = open_bag(tmp_path, camera(times % 500, times) + states(times))
    assert (frames_shown(data), positions(data)) == (list(range(10)), list(times))


def test_a_camera_with_its_own_clock_is_shifted(tmp_path):
    times = np.arange(0, 1000, 100.0)
    data = open_bag(tmp_path, camera(times - 1e9, times + 5) + states(times))
    assert positions(data) == list(times)


@pytest.mark.parametrize("slowdown", [1, 3])
def test_a_simulators_clock_is_shared_also_if_it_runs_slowly(tmp_path, slowdown):
    times, fine, epoch = np.arange(0, 2000, 100.0), np.arange(0, 2000, 10.0), -1.7e12
    commands = [(slowdown * t + 50, "/x", value) for t, _, value in counting("/x", [500, 1500])]
    frames = camera(times + epoch, slowdown * times + 40)
    data = open_bag(tmp_path, frames + states(fine, slowdown * fine, epoch) + commands)
    assert (data.meta["fps"], positions(data)) == (10, list(times))
    assert data[:]["x"][6:].tolist() == [500] * 10 + [1500] * 4


def test_a_camera_whose_own_clock_drifts_stays_in_step_with_the_joints(tmp_path):
    times = np.arange(0, 20_000, 100.0)
    data = open_bag(tmp_path, camera(times * 1.05 - 1e9, times + 5) + states(times))
    assert positions(data) == list(times)


def test_only_a_gap_of_over_two_periods_is_filled(tmp_path):
    times = np.delete(np.arange(30) * 1000 / 30, [5, 10, 11, 12])
    data = open_bag(tmp_path, camera(times) + states(np.arange(30) * 1000 / 30))
    assert frames_shown(data) == [*range(9), 8, 8, 8, *range(9, 26)]
    assert positions(data) == list(np.delete(np.arange(30) * 1000 / 30, 5))
    assert data.meta["fps"] == 30


def test_a_long_gap_is_a_fault_that_does_not_stop_reading(tmp_path):
    gappy = states([*range(0, 300, 20), *range(900, 1010, 20)])
    path = write_bag(tmp_path / "run", gappy + camera(range(0, 1001, 100)))
    (fault,) = rr.check(path)
    assert fault.message.startswith("/joint_states has a gap of 0.62 s from step 3 on")
    assert positions(rr.open(path))[5] == 280


def test_the_slowest_camera_leads_and_a_step_never_sees_a_later_message(tmp_path):
    fast = camera(np.arange(0, 301, 50), topic="/a")
    data = open_bag(
        tmp_path,
        fast + camera([0, 100, 200, 300]) + counting("/x", [0, 100.000001, 199.999999, 300]),
    )
    assert (frames_shown(data), frames_shown(data, "a")) == ([0, 1, 2, 3], [0, 2, 4, 6])
    assert data[:]["x"].tolist() == [0, 0, 199.999999, 300]


def test_without_a_camera_the_joints_lead_and_else_the_busiest_topic(tmp_path):
    messages = (
        states(range(0, 501, 50)) + counting("/x", range(0, 501, 10)) + counting("/y", [0, 500])
    )
    assert open_bag(tmp_path, messages).meta["fps"] == 20
    assert open_bag(tmp_path, messages, topics="x,y").meta["fps"] == 100
    assert open_bag(tmp_path, messages, topics="y")[:].keys() == {"y"}


@pytest.mark.parametrize("fps", [10, 30, 60])
def test_fps_gives_an_even_grid(tmp_path, fps):
    data = open_bag(tmp_path, camera(np.arange(1, 32) * 1000 / 30), fps=fps)
    assert frames_shown(data) == [step * 30 // fps for step in range(fps + 1)]


def test_the_episode_lasts_while_cameras_and_joints_publish(tmp_path):
    frames = camera(range(0, 1001, 100))
    assert frames_shown(open_bag(tmp_path, frames + states(range(150, 760, 20)))) == [
        2,
        3,
        4,
        5,
        6,
        7,
    ]
    # The recorder stopped before their next message was due.
    assert len(open_bag(tmp_path, frames + states(range(0, 1000, 30)))) == 11


def test_a_camera_that_stops_early_is_a_loss(tmp_path):
    data = open_bag(tmp_path, camera([0, 100]) + states(range(0, 3000, 50)))
    assert "/cam publishes only then" in data.unread["run0"]


def test_topics_that_do_not_overlap(tmp_path):
    with pytest.raises(rr.DataError, match=r"(?s)/cam stops .* /joint_states.*topics=.*: 100 Hz"):
        open_bag(tmp_path, camera([0, 10]) + states([20, 30]))


def test_a_bag_at_another_rate_is_a_bad_episode_until_there_is_a_grid(tmp_path):
    for run, period in enumerate([100, 100, 200]):
        write_bag(tmp_path / f"run{run}", camera(range(0, 1001, period)))
    (fault,) = rr.check(tmp_path)
    assert "5 Hz, but at 10 Hz in other bags" in fault.message
    assert [len(episode) for episode in rr.open(tmp_path, fps=10).episodes] == [11, 11, 11]


def with_gripper(topic="/gripper/command"):
    return camera(range(0, 700, 100)) + counting(topic, [250, 400])


@pytest.mark.parametrize(
    ("missing", "before"), [("nan", [np.nan] * 3), ("zeros", [0] * 3), ("first", [250] * 3)]
)
def test_steps_before_a_side_topics_first_message_stay(tmp_path, missing, before):
    steps = open_bag(tmp_path, with_gripper(), missing=missing)[:]
    assert np.array_equal(steps["gripper/command"], [*before, 250, 400, 400, 400], equal_nan=True)
    assert steps["gripper/command_present"].tolist() == [False] * 3 + [True] * 4


def test_trimming_waits_for_commands_but_not_for_other_topics(tmp_path):
    data = open_bag(tmp_path, with_gripper() + counting("/battery", [500, 600]), missing="trim")
    assert (frames_shown(data), data[0]["gripper/command"]) == ([3, 4, 5, 6], 250)
    assert [name for name in data.specs if name.endswith("_present")] == ["battery_present"]


def test_absent_values_are_no_fault(tmp_path):
    assert rr.check(write_bag(tmp_path / "run", with_gripper()), deep=True) == []


def test_an_action_with_empty_steps_is_refused_until_the_user_has_chosen(tmp_path):
    data, side = open_bag(tmp_path, with_gripper()), open_bag(tmp_path, with_gripper("/width"))
    for refused in (data, side.rename({"width": "action"})):
        with pytest.raises(rr.UsageError, match="missing='zeros' or 'first'"):
            refused.batches(2)
        with pytest.raises(rr.UsageError, match="missing='zeros' or 'first'"):
            rr.convert(refused, tmp_path / "out", "npz")
    chosen = [open_bag(tmp_path, with_gripper(), missing=how) for how in ("zeros", "first", "trim")]
    for allowed in (side, data.select("cam"), *chosen):
        assert len(next(iter(allowed.batches(2)))["cam"]) == 2


def test_a_side_topic_may_be_lacking_or_publish_once_in_some_bags(tmp_path):
    for run, times in enumerate([[], [100], [0, 200]]):
        write_bag(tmp_path / f"run{run}", camera([0, 100, 200]) + counting("/x", times))
    data = rr.open(tmp_path)
    assert np.nan_to_num(data[:]["x"], nan=-1).tolist() == [-1] * 4 + [100, 100, 0, 0, 200]
    assert data[:]["x_present"].tolist() == [False] * 4 + [True] * 5
    assert "x" not in data.episodes[1].meta


def test_recording_every_topic(tmp_path):
    no_time = message("builtin_interfaces/Time", sec=0, nanosec=0)
    line = {"level": 0, "name": "", "msg": "", "file": "", "function": "", "line": 0}
    sides = {
        "/rosout": message("rcl_interfaces/Log", stamp=no_time, **line),
        "/tf": message("tf2_msgs/TFMessage", transforms=[]),
        "/frame": text("base_link"),
    }
    messages = [(time, topic, value) for topic, value in sides.items() for time in (210, 220)]
    messages += [*states(range(0, 500, 100)), (300, "/event", text("activate"))]
    data = open_bag(tmp_path, messages)
    assert (len(data), list(data.unread)) == (5, ["/rosout", "/tf"])
    assert (data.episodes[0].instruction, data.episodes[0].meta["event"]) == (None, "activate")
    assert open_bag(tmp_path, messages, topics="/joint_states").unread == {}


@pytest.mark.parametrize("times", [[150], [150, 250]])
def test_text_on_a_topic_that_is_named_like_a_task_is_the_task(tmp_path, times):
    said = [(time, "/robot/task", text("lift")) for time in times]
    data = open_bag(tmp_path, states(range(0, 500, 100)) + said)
    assert data.episodes[0].instruction == "lift"
    assert len(times) == 1 or data[:][data.roles.one("instruction")].tolist() == ["lift"] * 5
