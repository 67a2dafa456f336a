//! The table of `migrations/0006_log_archive`.

diesel::table! {
    archived_logs (run, task_id, map_index, try_number, lease, sequence) {
        run -> BigInt,
        task_id -> Text,
        map_index -> Integer,
        try_number -> Integer,
        lease -> BigInt,
        sequence -> Integer,
        url -> Text,
        chunks -> Text,
    }
}
