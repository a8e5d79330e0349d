-- Fills in what 0.1.0 left out of its records. It also runs on the records of an imported session,
-- so it uses no other table, and changes nothing in a record that is complete.

-- The kind of a call follows from the tool that the response before it names.
UPDATE records SET body = json_set(body, '$.tool_kind', coalesce((
    SELECT CASE
        WHEN name IN (
            'read_file', 'glob', 'rg', 'codebase_search', 'read_lints', 'web_fetch', 'skill',
            'read_session'
        ) THEN 'read'
        WHEN name IN ('edit_file', 'edit_files', 'edit_notebook') THEN 'edit'
        WHEN name IN (
            'todo_write', 'sub_agent', 'ask_questions', 'memory', 'record_hypotheses',
            'generate_plan', 'check_understanding', 'tool_search'
        ) THEN 'dialogue'
    END
    FROM (
        SELECT json_extract(response.body, call.fullkey || '.name') AS name
        FROM records AS response, json_each(response.body, '$.message.calls') AS call
        WHERE response.id = (
                SELECT id FROM records AS earlier
                WHERE session_id = records.session_id AND id < records.id AND kind = 'response'
                    AND json_valid(body)
                ORDER BY id DESC LIMIT 1
            )
            AND json_extract(response.body, call.fullkey || '.id')
                = json_extract(records.body, '$.call_id')
    )
), 'command'))
WHERE CASE WHEN kind = 'call_start' AND json_valid(body)
    THEN json_extract(body, '$.tool_kind') IS NULL END;

UPDATE records
SET body = json_insert(body, '$.result.doubtful_files', json('[]'), '$.result.kept', json('[]'))
WHERE CASE WHEN kind = 'outcome' AND json_valid(body)
    THEN json_type(body, '$.result.kept') IS NULL
        OR json_type(body, '$.result.doubtful_files') IS NULL END;
