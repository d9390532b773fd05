"""The search for llama.cpp's best options, on made-up speeds."""

import math

from bench import llama_settings

HOST_FACTORS = {"--repack 0": 1.8, "-fa off": 1.1, "-ub 256": 1.05, "--load-mode none": 0.5}
PLUGIN_FACTORS = {"-fa off": 0.5, "-ub 256": 0.9, "--load-mode none": 1.2}
EXTRAS = ("-ub 256", "--load-mode none")


def speed(setting):
    factors = PLUGIN_FACTORS if setting.plugin else HOST_FACTORS
    return math.prod(factors.get(option, 1) for option in setting.options)


def test_each_case_gets_its_own_best_options():
    host, ours = llama_settings.race(speed, EXTRAS, rounds=3)
    assert host.options == ("-fa off", "--repack 0", "-ub 256")
    assert ours.options == ("-fa on", "--load-mode none")
    assert len(host.speeds) == len(ours.speeds) == 3


def test_cases_take_turns_and_the_plug_in_keeps_repacking():
    tried = []
    llama_settings.race(lambda setting: tried.append(setting) or 1, (), rounds=2)
    assert [setting.plugin for setting in tried[6:10]] == [True, False, True, False]
    assert not any(s.plugin and llama_settings.NO_REPACK in s.options for s in tried)


def test_one_round_does_not_decide_repacking():
    unlucky = {
        llama_settings.Setting(False, (fa, "--repack 0")): 0.3 for fa in ("-fa on", "-fa off")
    }
    host, _ = llama_settings.race(lambda s: speed(s) * unlucky.pop(s, 1), (), rounds=2)
    assert "--repack 0" in host.options


def test_runner_up_can_win_after_an_unlucky_round():
    unlucky = {llama_settings.Setting(False, ("-fa off", "--repack 0")): 0.85}
    host, _ = llama_settings.race(lambda s: speed(s) * unlucky.pop(s, 1), (), rounds=2)
    assert host.options == ("-fa off", "--repack 0")
    assert math.isclose(host.spread, 0.15)
