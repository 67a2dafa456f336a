//! The tables of `migrations/0001_scheduling`.

diesel::table! {
    steps (seq) {
        seq -> BigInt,
        next_id -> BigInt,
        touched -> Text,
    }
}

diesel::table! {
    dag_specs (digest) {
        digest -> Text,
        format -> Integer,
        spec -> Text,
    }
}

diesel::table! {
    dag_versions (id) {
        id -> BigInt,
        dag_id -> Text,
        number -> Integer,
        spec_digest -> Text,
        bundle_digest -> Nullable<Text>,
        folder -> Nullable<Text>,
        file -> Nullable<Text>,
        volatile -> Bool,
        uses -> Array<Text>,
        created_at -> Timestamptz,
        created_by -> Nullable<Text>,
        document -> Nullable<Binary>,
        fingerprint -> Text,
        restores -> Nullable<Integer>,
        overrides -> Nullable<Text>,
    }
}

diesel::table! {
    dags (dag_id) {
        dag_id -> Text,
        version -> BigInt,
        is_paused -> Bool,
        is_active -> Bool,
        last_interval_start -> Nullable<Timestamptz>,
        last_interval_end -> Nullable<Timestamptz>,
        tags -> Array<Text>,
        owners -> Array<Text>,
        bundle -> Nullable<Text>,
        file -> Nullable<Text>,
        has_import_errors -> Bool,
        last_parsed_at -> Timestamptz,
    }
}

diesel::table! {
    pools (name) {
        id -> BigInt,
        name -> Text,
        slots -> Integer,
        description -> Nullable<Text>,
        include_deferred -> Bool,
    }
}

diesel::table! {
    backfills (id) {
        id -> BigInt,
        dag_id -> Text,
        from_date -> Timestamptz,
        to_date -> Timestamptz,
        reprocess -> Text,
        conf -> Text,
        max_active_runs -> Integer,
        is_paused -> Bool,
        created_at -> Timestamptz,
        cancelled_at -> Nullable<Timestamptz>,
        is_queued -> Bool,
    }
}

diesel::table! {
    workers (id) {
        id -> BigInt,
        name -> Text,
        hostname -> Text,
        unixname -> Text,
        queues -> Nullable<Array<Text>>,
        separate -> Bool,
        slots -> Integer,
        draining -> Bool,
        session -> Integer,
        joined_at -> Timestamptz,
        renewed_at -> Timestamptz,
        expires_at -> Timestamptz,
    }
}

diesel::table! {
    reserved_queues (queue) {
        queue -> Text,
    }
}

diesel::table! {
    runs (key) {
        key -> BigInt,
        dag_id -> Text,
        run_id -> Text,
        run_type -> Text,
        state -> Text,
        version -> BigInt,
        logical_date -> Timestamptz,
        interval_start -> Timestamptz,
        interval_end -> Timestamptz,
        conf -> Text,
        backfill -> Nullable<BigInt>,
        queued_at -> Timestamptz,
        started_at -> Nullable<Timestamptz>,
        ended_at -> Nullable<Timestamptz>,
        updated_at -> Timestamptz,
        cause -> Nullable<Text>,
        clear_number -> Integer,
        holds -> Nullable<Array<Text>>,
        deadline_missed -> Bool,
        is_live -> Bool,
        note -> Nullable<Text>,
        idempotency_key -> Nullable<Text>,
        request_digest -> Nullable<Text>,
    }
}

diesel::table! {
    task_instances (run, task_id, map_index) {
        run -> BigInt,
        task_id -> Text,
        map_index -> Integer,
        state -> Text,
        try_number -> Integer,
        max_tries -> Integer,
        operator -> Text,
        pool -> Text,
        pool_slots -> Integer,
        queue -> Text,
        priority -> Integer,
        version -> Nullable<BigInt>,
        queued_at -> Nullable<Timestamptz>,
        started_at -> Nullable<Timestamptz>,
        ended_at -> Nullable<Timestamptz>,
        updated_at -> Timestamptz,
        hostname -> Nullable<Text>,
        unixname -> Nullable<Text>,
        pid -> Nullable<Integer>,
        cause -> Nullable<Text>,
        course -> Nullable<Text>,
        unusual_end -> Nullable<Text>,
        rendered -> Nullable<Text>,
        rendered_map_index -> Nullable<Text>,
        note -> Nullable<Text>,
    }
}

diesel::table! {
    earlier_tries (run, task_id, map_index, try_number) {
        run -> BigInt,
        task_id -> Text,
        map_index -> Integer,
        state -> Text,
        try_number -> Integer,
        max_tries -> Integer,
        operator -> Text,
        pool -> Text,
        pool_slots -> Integer,
        queue -> Text,
        priority -> Integer,
        version -> Nullable<BigInt>,
        queued_at -> Nullable<Timestamptz>,
        started_at -> Nullable<Timestamptz>,
        ended_at -> Nullable<Timestamptz>,
        updated_at -> Timestamptz,
        hostname -> Nullable<Text>,
        unixname -> Nullable<Text>,
        pid -> Nullable<Integer>,
        cause -> Nullable<Text>,
        course -> Nullable<Text>,
        unusual_end -> Nullable<Text>,
        rendered -> Nullable<Text>,
        rendered_map_index -> Nullable<Text>,
        note -> Nullable<Text>,
    }
}

diesel::table! {
    xcoms (run, task_id, map_index, key) {
        run -> BigInt,
        task_id -> Text,
        map_index -> Integer,
        key -> Text,
        value -> Text,
        at -> Timestamptz,
    }
}

diesel::table! {
    log_chunks (run, task_id, map_index, try_number, lease, sequence) {
        run -> BigInt,
        task_id -> Text,
        map_index -> Integer,
        try_number -> Integer,
        lease -> BigInt,
        sequence -> Integer,
        bytes -> Binary,
    }
}

diesel::table! {
    events (id) {
        id -> BigInt,
        at -> Timestamptz,
        event -> Text,
        owner -> Nullable<Text>,
        dag_id -> Nullable<Text>,
        run_id -> Nullable<Text>,
        logical_date -> Nullable<Timestamptz>,
        task_id -> Nullable<Text>,
        map_index -> Nullable<Integer>,
        try_number -> Nullable<Integer>,
        extra -> Nullable<Text>,
    }
}

diesel::table! {
    chores (id) {
        id -> BigInt,
        chore -> Text,
        queue -> Nullable<Text>,
        lease -> Nullable<BigInt>,
        worker -> Nullable<BigInt>,
    }
}

diesel::table! {
    chore_outcomes (id) {
        id -> BigInt,
        outcome -> Text,
        at -> Timestamptz,
    }
}

diesel::table! {
    dataset_events (id) {
        id -> BigInt,
        uri -> Text,
        at -> Timestamptz,
        extra -> Text,
        source_dag_id -> Nullable<Text>,
        source_run_id -> Nullable<Text>,
        source_task_id -> Nullable<Text>,
        source_map_index -> Nullable<Integer>,
        source_interval_start -> Nullable<Timestamptz>,
        source_interval_end -> Nullable<Timestamptz>,
    }
}

diesel::table! {
    dataset_deliveries (event, dag_id) {
        event -> BigInt,
        dag_id -> Text,
        run -> Nullable<BigInt>,
    }
}

diesel::joinable!(dag_versions -> dag_specs (spec_digest));
diesel::joinable!(dags -> dag_versions (version));
diesel::joinable!(task_instances -> runs (run));
diesel::joinable!(earlier_tries -> runs (run));
diesel::joinable!(xcoms -> runs (run));
diesel::joinable!(dataset_deliveries -> dataset_events (event));

diesel::allow_tables_to_appear_in_same_query!(dag_specs, dag_versions, dags, runs, task_instances, xcoms);
diesel::allow_tables_to_appear_in_same_query!(earlier_tries, runs);
diesel::allow_tables_to_appear_in_same_query!(log_chunks, runs);
diesel::allow_tables_to_appear_in_same_query!(dataset_deliveries, dataset_events, runs);
