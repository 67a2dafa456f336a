//! The tables of `migrations/0004_history`.

use super::{dataset_deliveries, dataset_events};

diesel::table! {
    deleted_runs (run) {
        run -> BigInt,
    }
}

diesel::table! {
    datasets (id) {
        id -> BigInt,
        uri -> Text,
        extra -> Text,
        created_at -> Timestamptz,
        updated_at -> Timestamptz,
    }
}

diesel::table! {
    dataset_ties (dataset, dag_id, task_id) {
        dataset -> BigInt,
        dag_id -> Text,
        task_id -> Text,
        created_at -> Timestamptz,
    }
}

diesel::allow_tables_to_appear_in_same_query!(datasets, dataset_ties);
diesel::allow_tables_to_appear_in_same_query!(datasets, dataset_events);
diesel::allow_tables_to_appear_in_same_query!(datasets, dataset_deliveries);
