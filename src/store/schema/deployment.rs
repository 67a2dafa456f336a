//! The tables of `migrations/0005_deployment`.

use super::dags;

diesel::table! {
    blobs (digest) {
        digest -> Text,
        content -> Binary,
    }
}

diesel::table! {
    manifests (digest) {
        digest -> Text,
        manifest -> Text,
        offered_at -> Timestamptz,
    }
}

diesel::table! {
    bundles (name) {
        name -> Text,
        revision -> Integer,
        digest -> Text,
        folder -> Nullable<Text>,
        deployed_at -> Timestamptz,
        deployed_by -> Nullable<Text>,
    }
}

diesel::table! {
    bundle_revisions (name, revision) {
        name -> Text,
        revision -> Integer,
        digest -> Text,
        deployed_at -> Timestamptz,
        deployed_by -> Nullable<Text>,
    }
}

diesel::table! {
    dag_files (bundle, file) {
        id -> BigInt,
        bundle -> Text,
        file -> Text,
        inputs -> Text,
        reads -> Array<Text>,
        dag_ids -> Array<Text>,
        error -> Nullable<Text>,
        failed_at -> Nullable<Timestamptz>,
        follows_time -> Bool,
        follows_secrets -> Bool,
        is_contested -> Bool,
        is_requested -> Bool,
        read_at -> Timestamptz,
    }
}

diesel::table! {
    dag_checks (dag_id) {
        dag_id -> Text,
        warnings -> Text,
        pools -> Array<Text>,
        awaits -> Array<Text>,
    }
}

diesel::joinable!(dag_checks -> dags (dag_id));
diesel::joinable!(dag_files -> bundles (bundle));

diesel::allow_tables_to_appear_in_same_query!(dag_checks, dags);
diesel::allow_tables_to_appear_in_same_query!(dag_files, bundles);
