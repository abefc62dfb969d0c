"""The settings that leave two runs comparable."""

# They say where and how fast a run works and what it keeps, not what it learns or measures.
INCIDENTAL = {
    f"experiment.{name}"
    for name in (
        *("sampling_device", "train_device", "buffer_device"),
        *("save_folder", "restore_file", "restore_map_location", "parallel_collection"),
        *("n_threads", "compile_env", "compile_update"),
        *("loggers", "project_name", "wandb_extra_kwargs", "render"),
        *("checkpoint_interval", "checkpoint_minutes", "checkpoint_at_end"),
        *("keep_checkpoints_num", "exclude_buffer_from_checkpoint"),
    )
}
# They change neither what is learned nor what a score means.
NEUTRAL_SETTINGS = INCIDENTAL | {
    "experiment.create_json",
    *(f"experiment.evaluation{part}" for part in ("", "_interval", "_episodes", "_static")),
}
