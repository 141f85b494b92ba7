"""Experiment files in the manner of RLlib run, or one refusal says all that has to change."""

import json
import warnings

import pytest
from ruamel.yaml import YAML

import rlcore
from rlcore._base.nests import remove_dotted, set_dotted
from rlcore._config.experiment import read_experiment
from rlcore.api import Settings, resolve_settings
from rlcore.tools import Plan, find_algorithm
from rlcore_rllib.dialect import RENAMED
from rlcore_rllib.foreign import FOREIGN

for package in ("apex", "bc", "experiments", "impala", "ppo"):
    pytest.importorskip(f"rlcore_{package}")

ALGORITHMS = ["IMPALA", "PPO", "DQN", "APEX", "BC", "MARWIL"]
QUICK = "--set timesteps_per_iteration=200 --set min_iter_time_s=0 --framework numpy"

ACCEPTED = {
    "IMPALA": """
      env: CartPole-v1
      num_samples: 1
      checkpoint_config: {checkpoint_frequency: 7, checkpoint_at_end: true}
      stop: {num_env_steps_sampled_lifetime: 1, env_runners/episode_return_mean: 150}
      config: {env: null, vtrace: true, vtrace_drop_last_ts: false, replay_proportion: 0.0,
        num_env_runners: 0, max_sample_requests_in_flight_per_worker: 1, optimizer: {}}
    """,
    "PPO": """
      env: CartPole-v0
      checkpoint_at_end: true
      stop: {evaluation/sampler_results/episode_reward_mean: 1}
      config: {train_batch_size: 64, num_sgd_iter: 1, vf_share_layers: true, use_gae: true,
        batch_mode: truncate_episodes, evaluation_interval: 1, evaluation_num_episodes: 1,
        evaluation_config: {explore: false}, horizon: null, log_level: WARN,
        callbacks: {on_episode_start: null}, model: {framestack: true, attention_dim: 64},
        multiagent: {policies: {}, policy_mapping_fn: null, replay_mode: independent}}
    """,
    "DQN": """
      env: CartPole-v1
      stop: {training_iteration: 1}
      config: {num_atoms: 1, v_min: -10.0, noisy: false, buffer_size: -1, prioritized_replay: -1,
        replay_buffer_config: {type: MultiAgentReplayBuffer, capacity: 900, prioritized_replay: -1,
          min_size_for_sampling: 50},
        exploration_config: {type: SoftQ, temperature: 0.5}}
    """,
    "APEX_DQN": """
      env: CartPole-v1
      stop: {agent_timesteps_total: 1}
      config: {num_workers: 0, num_gpus: 0, min_time_s_per_reporting: 5, buffer_size: 900,
        sample_batch_size: -1, rollout_fragment_length: 10, grad_norm_clipping: 5}
    """,
    "BC": """
      env: CartPole-v1
      stop: {training_iteration: 1}
      config: {num_workers: 0, beta: 0.0, input_evaluation: [], optimizer: {grads_per_step: 2},
        input: dataset, input_config: {format: json, paths: steps.json},
        evaluation_config: {input: sampler}}
    """,
}
ACTING = {
    "IMPALA": {"checkpoint_freq": 7, "max_requests_in_flight_per_worker": 1},
    "PPO": {"evaluation_duration": 1},
    "DQN": {"buffer_size": 900, "learning_starts": 50, "prioritized_replay": False},
    "APEX_DQN": {"rollout_fragment_length": 10, "grad_clip": 5},
    "BC": {},
}


@pytest.fixture
def train(cli):
    """Run `rlcore train` on a file with this content, and give what it printed as errors."""

    def run(content, flags="", status=0):
        (cli.folder / "file.yaml").write_text(json.dumps(content))
        return cli(f"train --config file.yaml --out run {QUICK} {flags}", status=status).stderr

    return run


def settings_of(name, *layers):
    return Plan(name, [{"env": "CartPole-v1"}, *layers], None).checked()[1]


@pytest.mark.parametrize("name", ACCEPTED)
def test_a_file_runs_as_it_is_and_its_keys_act(name, train, tmp_path):
    steps = {"obs": [[0.0] * 4] * 2, "actions": [0, 1], "dones": [False, True]}
    (tmp_path / "steps.json").write_text(json.dumps({"type": "SampleBatch", **steps}))
    train({"mine": {"run": name, **YAML(typ="safe").load(ACCEPTED[name])}})
    assert len((tmp_path / "run/result.jsonl").read_text().splitlines()) == 1
    config = rlcore.load_policy(tmp_path / "run").settings.to_dict()
    assert {key: config[key] for key in ACTING[name]} == ACTING[name]


def test_one_refusal_covers_every_part_of_a_file_and_its_advice_makes_it_run(train, tmp_path):
    content = YAML(typ="safe").load("""
      run: APEX
      env: CartPole-v9
      local_dir: ~/results
      stop: {training_iteration: 1, perf/ram_util_percent: 90, policy_reward_mean/a: 1}
      config:
        num_workers: 0
        num_gpus: 0.2
        parameter_noise: true
        buffer_size: 600
        callbacks: my.Callbacks
        tf_session_args: {allow_soft_placement: true}
        log_sys_usage: true
        replay_buffer_config: {type: Reservoir, capacity: 900, replay_sequence_length: 20, alfa: 1}
        exploration_config: {epsilon_timesteps: 200000, final_epsilon: 0.01}
        evaluation_config: {explore: false, env_config: {hard: true}}
        model: {use_attention: true, use_lstm: true, fcnet_activation: gelu}
    """)
    advice = {
        "env": "Did you mean 'CartPole-v1'",
        "local_dir": "--out",
        "stop.perf/ram_util_percent": "Cannot stop",
        "stop.policy_reward_mean/a": "Cannot stop",
        "config.num_gpus": "give 1, or 0",
        "config.parameter_noise": "exploration_config",
        "config.callbacks": "module:Class",
        "config.tf_session_args": "remove it",
        "config.log_sys_usage": "remove it",
        "config.replay_buffer_config.type": "PrioritizedReplayBuffer",
        "config.replay_buffer_config.capacity": "two spellings",
        "config.replay_buffer_config.replay_sequence_length": "can only be 1",
        "config.replay_buffer_config.alfa": "Did you mean 'alpha'",
        "config.exploration_config.epsilon_timesteps": "base_epsilon",
        "config.exploration_config.final_epsilon": "base_epsilon",
        "config.evaluation_config.env_config": "rlcore evaluate --env",
        "config.model.use_attention": "custom_model",
        "config.model.fcnet_activation": "'relu'",
    }
    errors = train(content, status=2)
    assert not (tmp_path / "run").exists()
    for key, words in advice.items():
        name = key.rpartition(".")[2]
        assert any(name in line and words in line for line in errors.splitlines()), (key, errors)
        remove_dotted(content, key)
    set_dotted(content, "config.num_gpus", 0)
    train(content | {"env": "CartPole-v1"})


def test_a_sweep_lists_the_mistakes_of_all_its_trials_once_each(train):
    envs = {"grid_search": ["Pendulum-v0", "HalfCheetah-v2", "PongDeterministic-v4"]}
    config = {"horizon": 5, "gamma": {"grid_search": [0.9, 2]}}
    errors = train({"run": "PPO", "env": envs, "num_samples": 3, "config": config}, status=2)
    expected = "Pendulum-v1 HalfCheetah-v5 ALE/Pong-v5 max_episode_steps num_samples gamma --stop"
    assert [errors.count(word) for word in expected.split()] == [1] * 7, errors


def test_one_of_several_experiments_is_chosen_by_name(train, tmp_path):
    one = {"env": "CartPole-v1", "stop": {"training_iteration": 1}}
    content = {"first": one | {"run": "A2C"}, "second": one | {"run": "IMPALA"}}
    assert "(first, second). Choose one with --experiment" in train(content, status=2)
    assert "Did you mean 'second'" in train(content, "--experiment secnd", status=2)
    train(content, "--experiment second")
    assert read_experiment(tmp_path / "file.yaml", "first").run == "A2C"


def test_a_flag_can_switch_off_what_a_file_asks_for():
    with pytest.raises(rlcore.ConfigError, match="horizon"):
        settings_of("PPO", {"horizon": None}, {"horizon": 5})
    assert settings_of("PPO", {"horizon": 5}, {"horizon": None}) == settings_of("PPO")


@pytest.mark.parametrize(
    ("name", "config", "message"),
    [
        ("DQN", {"buffer_size": -1}, "buffer_size cannot be -1"),
        ("PPO", {"sample_batch_size": -1}, "rollout_fragment_length cannot be -1"),
        ("PPO", {"replay_buffer_config": {"capacity": 5}}, "no such buffer"),
        ("PPO", {"td_error_loss_fn": "huber"}, "td_error_loss_fn"),
        ("PPO", {"lr": [[0, 0.1], [9, 0.01]]}, "Give points as lr_schedule"),
        ("PPO", {"explore": 1}, "explore cannot be 1"),
        ("PPO", {"model": 3, "env": "No-v0", "gama": 1}, "(?s)model.*'gamma'.*No-v0"),
        ("PPO", {"model": {"framestack": 3}, "a.b": 1, 5: 1}, "3 problems"),
        ("APEX", {"buffer_size": 3, "soft_q": True, "env": "No-v0"}, "(?s)soft_q.*shards.*No-v0"),
        ("BC", {"input": "sampler"}, "path of recorded episodes"),
        ("BC", {"input": "dataset", "input_config": {"paths": "a", "parallelism": 2}}, "2 prob"),
    ],
)
def test_what_would_not_act_is_refused(name, config, message):
    with pytest.raises(rlcore.ConfigError, match=message):
        settings_of(name, config)


def test_a_plugins_own_setting_is_never_taken_for_one_of_rllibs():
    class Own(Settings):
        noisy: bool = True
        vf_share_layers: bool = False
        evaluation_config: dict = {}

    given = {"noisy": False, "vf_share_layers": True, "evaluation_config": {"explore": False}}
    config = resolve_settings(Own, given).to_dict()
    assert {key: config[key] for key in given} == given


@pytest.mark.parametrize(
    ("name", "given", "read"),
    [
        (
            "R2D2",
            {
                "replay_buffer_config": {
                    "type": "MultiAgentReplayBuffer",
                    "storage_unit": "sequences",
                    "replay_burn_in": 7,
                },
                "zero_init_states": False,
                "h_function_epsilon": 1e-3,
            },
            {"burn_in": 7, "prioritized_replay": False},
        ),
        (
            "DQN",
            {
                "num_atoms": 51,
                "v_min": -10.0,
                "v_max": 5.0,
                "noisy": True,
                "sigma0": 0.1,
                "burn_in": 0,
            },
            {"support": (-10, 5), "sigma0": 0.1},
        ),
        (
            "APPO",
            {"vtrace": True, "clip_param": 0.4, "num_sgd_iter": 6, "minibatch_buffer_size": 1},
            {"clip_param": 0.4, "num_sgd_iter": 6},
        ),
        (
            "MARWIL",
            {"beta": 0.5, "vf_coeff": 0.1, "bc_logstd_coeff": 0.0, "train_batch_size": 2000},
            {"beta": 0.5, "vf_coeff": 0.1, "batch_size": 2000},
        ),
    ],
)
def test_the_successors_take_rllibs_keys(name, given, read):
    settings = resolve_settings(find_algorithm(name).settings, given)
    assert {key: getattr(settings, key) for key in read} == read


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("R2D2", "zero_init_states", True),
        ("APPO", "use_kl_loss", True),
        ("MARWIL", "moving_average_sqd_adv_norm_start", 1.0),
    ],
)
def test_the_successors_refuse_by_name_what_they_do_not_do(name, key, value):
    with pytest.raises(rlcore.ConfigError, match=key):
        resolve_settings(find_algorithm(name).settings, {key: value})


def test_advice_names_only_settings_that_exist():
    known = {key for name in ALGORITHMS for key, _, _ in find_algorithm(name).settings.walk()}
    assert set(RENAMED.values()) <= known
    named = {word.strip(".,;:") for row in FOREIGN.values() for word in row.advice.split()}
    keys = {word for word in named if "_" in word and not word.startswith("env_config.")}
    assert keys - known == {
        "epsilon_timesteps",
        "exploration_config.type",
        "final_epsilon",
        "img_height",
        "img_width",
        "on_train_result",
        "workers.foreach_env",
        "{grid_search",
    }


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"env": "PongNoFrameskip-v4"}, "raw frames.*ALE/Pong-v5 with env_config.repeat"),
        ({"env": "ALE/Pong-v5", "env_config": {"frameskip": 1}}, "acts on every frame"),
    ],
)
def test_a_file_that_counts_on_rllibs_atari_wrappers_gets_a_warning(config, message):
    pytest.importorskip("ale_py")
    with pytest.warns(UserWarning, match=message):
        settings_of("IMPALA", config)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        settings_of("IMPALA", {"env": "ALE/Pong-v5"})
