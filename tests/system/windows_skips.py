"""The system tests that say nothing about the Windows programs, or cannot under Wine, and why."""

from fnmatch import fnmatch

import pytest

REASONS = {
    "it runs no service": [
        "test_agent_session.py*",
        "test_chipset.py::test_a_copy_reseeds_*",
        "test_declarations.py*",
        "test_nested_kvm.py*",
        "test_trial_whp.py*",
        "test_whp.py*",
        "test_windows.py*",
        "test_windows_installer.py*",
        "test_worker.py*",
    ],
    "it starts a daemon with a Wine prefix of its own": ["test_windows_strict.py*"],
    "it tests what Linux alone has": [
        "test_changed_files.py::test_files_that_have_not_changed_*",
        "test_clones.py::test_the_manuals_commands_work",
        "test_confinement.py*",
        "test_crashes.py*",
        "test_environment.py*",
        "test_forks.py::test_checksums_*",
        "test_gpu_choice.py::test_doctor_says_what_keeps_*",
        "test_habits.py::test_a_terminal_*",
        "test_libraries.py*",
        "test_manual.py*",
        "test_package.py*",
        "test_python_client.py*",
        "test_runners.py*",
        "test_schemathesis.py*",
        "test_shares_*[[-]root]",
        "test_shares_calls.py::test_renames_exchange_*",
        "test_shares_identity.py::test_files_of_different_mounts_*",
        "test_space.py::test_a_service_without_privileges_*",
        "test_tokens.py::test_setting_the_clock_*",
        "test_trial_kvm.py*",
    ],
    "it runs a recipe, which needs Linux": [
        "test_habits.py::test_completion_offers_recipes",
        "test_images.py::test_a_script_and_packages_*",
        "test_images.py::test_a_build_that_fails_*",
        "test_images.py::test_a_built_image_boots_*",
    ],
    "it starts Linux's berthd itself": [
        "test_pull.py::test_built_in_names_*",
        "test_pull.py::test_https_is_never_*",
        "test_recovery.py::test_a_second_daemon_*",
        "test_upgrade.py*",
    ],
    "it needs Unix's modes, names, links, FIFOs, terminals or limits": [
        "test_api.py::test_the_socket_is_for_its_owner_alone",
        "test_api.py::test_a_pipe_as_a_file_*",
        "test_cli.py::test_a_whole_life_in_odd_folders",
        "test_cli.py::test_a_started_daemon_holds_no_pipe_*",
        "test_cli.py::test_a_daemon_that_cannot_start_*",
        "test_cli.py::test_usage_errors_*-UTF-8?",
        "test_copy.py::test_a_copy_to_the_guest_is_cut_off*",
        "test_copy.py::test_a_file_may_grow_*",
        "test_copy.py::test_a_full_disk_on_the_host_*",
        "test_copy.py::test_a_tree_goes_onto_*",
        "test_copy.py::test_a_vm_that_is_killed_*",
        "test_copy.py::test_links_reach_*",
        "test_copy.py::test_random_trees_*",
        "test_copy.py::test_the_guest_sees_*",
        "test_copy.py::test_the_hosts_*",
        "test_disks.py::test_a_full_host_disk_*",
        "test_gpu.py::test_greedy_tokens_*",
        "test_gpu.py::test_llama_server_*",
        "test_guest_failures.py::test_a_full_host_disk_*",
        "test_guest_failures.py::test_a_stopped_worker_*",
        "test_host_trouble.py::*descriptors*",
        "test_host_trouble.py::test_a_stopped_worker_*",
        "test_identity.py::test_a_full_host_disk_*",
        "test_life_cycle.py::test_the_console_makes_a_terminal_raw_*",
        "test_pull.py::test_what_is_no_image_*file:*",
        "test_recovery.py::test_no_room_*",
        "test_removal.py::test_a_removal_that_is_cut_off_*",
        "test_shares_calls.py::test_a_tree_may_be_deeper_*",
        "test_shares_calls.py::test_the_host_and_a_guest_see_*",
        "test_shares_coherence.py::*[[]mode]",
        "test_shares_owners.py::test_a_groups_folder_*",
        "test_shares_owners.py::test_a_new_file_does_not_inherit_*",
        "test_shares_owners.py::test_a_write_takes_the_set_id_*",
        "test_shares_owners.py::test_modes_are_the_hosts_*",
        "test_shares_programs.py::test_flock_*",
        "test_worker_deadlines.py::test_a_call_to_a_stopped_*",
    ],
    "QEMU's tools for Linux cannot follow a Windows path": [
        "test_disk_images.py::test_every_format_imports_*",
        "test_image_commit.py::test_the_image_boots_what_*",
        "test_images.py::test_a_stopped_vm_becomes_*",
    ],
    "Wine only pretends to make a symbolic link": [
        "test_copy.py::test_a_guest_leaves_no_*",
        "test_shares_calls.py::test_a_guest_resolves_links_*",
    ],
    "Wine has no extended attributes, which hold a guest's modes and owners": [
        "test_shares_calls.py::test_a_temporary_file_*",
        "test_shares_calls.py::test_extended_attributes_*",
        "test_shares_owners.py::test_chown_holds_*",
        "test_shares_owners.py::test_modes_keep_users_apart*",
        "test_shares_owners.py::test_root_is_held_*",
        "test_shares_owners.py::test_the_note_of_an_owner_*",
        "test_shares_owners.py::test_what_a_user_makes_*",
        "test_shares_programs.py::test_tar_*",
    ],
    "Wine cannot send Ctrl-Break, which is Windows' SIGTERM": [
        "test_artifacts.py::test_a_drain*",
        "test_standalone.py::test_a_signal_*",
    ],
    "Wine takes a MiB of memory for each thread": ["test_tokens.py::test_bodies_past_the_budget_*"],
    "Wine has no sparse files": [
        "test_changed_files.py::test_a_change_far_into_a_large_file_is_seen[[]-1-*",
        "test_disks.py::test_discard_frees_*",
        "test_shares_calls.py::test_space_is_allocated_*",
    ],
    "it is for the kvm engine": [
        "*[[]kvm*",
        "test_engines.py::test_auto_takes_kvm_*",
        "test_engines.py::test_saved_memory_gets_huge_pages_on_kvm_*",
        "test_gpu_window.py::*kvm*",
    ],
    "it needs a network namespace": ["test_cloud_init.py::test_cold_clones_*", "test_nat.py*"],
    "it injects faults by preloading a library for Linux": [
        "test_host_trouble.py::test_setting_the_clock_*",
        "test_host_trouble.py::test_a_guests_clock_*",
        "test_nothing_lost.py*",
        "test_pull.py::test_a_crash_at_any_step_*",
        "test_worker_deadlines.py::test_a_long_save_*",
    ],
}


def reason_to_skip(item: pytest.Item) -> str | None:
    assert isinstance(item, pytest.Function)
    if "island" in item.function.__code__.co_varnames + item.function.__code__.co_cellvars:
        return "Wine's server makes all sockets, and is not in the test's network namespace"
    if item.path.name == "test_engines.py" and "berth" not in item.fixturenames:
        return "it runs no service"
    name = f"{item.path.name}::{item.name}"
    found = (why for why, patterns in REASONS.items() if any(fnmatch(name, p) for p in patterns))
    return next(found, None)
