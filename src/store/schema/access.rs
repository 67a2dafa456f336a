diesel::table! {
    installation (only_row) {
        only_row -> Bool,
        key_fingerprint -> Text,
        accounts_version -> BigInt,
    }
}

diesel::table! {
    roles (id) {
        id -> BigInt,
        name -> Text,
        rights -> Text,
    }
}

diesel::table! {
    users (id) {
        id -> BigInt,
        username -> Text,
        first_name -> Text,
        last_name -> Text,
        email -> Text,
        password_hash -> Text,
        epoch -> Integer,
        active -> Bool,
        roles -> Array<BigInt>,
        created_at -> Timestamptz,
        changed_at -> Timestamptz,
    }
}

diesel::table! {
    logins (user_id) {
        user_id -> BigInt,
        last_success -> Nullable<Timestamptz>,
        successes -> Integer,
        failures -> Integer,
    }
}

diesel::table! {
    tokens (id) {
        id -> BigInt,
        user_id -> BigInt,
        name -> Text,
        digest -> Text,
        rights -> Text,
        created_at -> Timestamptz,
        expires_at -> Timestamptz,
    }
}

diesel::table! {
    dag_grants (dag_id) {
        dag_id -> Text,
        grants -> Text,
    }
}

diesel::table! {
    secrets (kind, name) {
        kind -> Text,
        name -> Text,
        id -> BigInt,
        sealed -> Text,
    }
}

diesel::table! {
    webhooks (id) {
        id -> BigInt,
        url -> Text,
        events -> Array<Text>,
        dag_ids -> Array<Text>,
        active -> Bool,
        created_at -> Timestamptz,
        delivered_through -> BigInt,
        lease -> Nullable<BigInt>,
        not_before -> Timestamptz,
        failures -> Integer,
        last_error -> Nullable<Text>,
    }
}
