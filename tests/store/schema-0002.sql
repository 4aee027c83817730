-- Three real runs and a competition with scripted scores, as the second release stored them.
-- schema-0002.json has that release's answers. Every release must give them: never edit either.
BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0002');
CREATE TABLE cached_references (
	draw INTEGER NOT NULL, 
	run INTEGER NOT NULL, 
	replicas INTEGER NOT NULL, 
	host INTEGER NOT NULL, 
	CONSTRAINT pk_cached_references PRIMARY KEY (draw, run, replicas, host), 
	CONSTRAINT fk_cached_references_draw FOREIGN KEY(draw) REFERENCES draws (id), 
	CONSTRAINT fk_cached_references_host FOREIGN KEY(host) REFERENCES hosts (id)
);
INSERT INTO "cached_references" VALUES(2,0,1,1);
INSERT INTO "cached_references" VALUES(2,1,1,1);
INSERT INTO "cached_references" VALUES(3,0,1,1);
INSERT INTO "cached_references" VALUES(5,0,1,1);
CREATE TABLE code (
	sha256 VARCHAR(64) NOT NULL, 
	text TEXT NOT NULL, 
	CONSTRAINT pk_code PRIMARY KEY (sha256)
);
INSERT INTO "code" VALUES('d135a31d1ea1d868f92d63f6ca1aa1eb6f574db55d19635bb520f35311b57065','from types import SimpleNamespace

import torch
import torch.distributed as dist
import torch.nn.functional as F


def get_strategy():
    return "tp"


def train(model, data_iterator, num_steps, device):
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, weight_decay=0.1, betas=(0.9, 0.95))
    for _ in range(num_steps):
        batch = next(data_iterator).to(device)
        logits = model(batch[:, :-1]).logits
        loss = F.cross_entropy(logits.flatten(0, 1).float(), batch[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return SimpleNamespace(
        final_logits=logits.detach(),
        total_tokens=batch.numel() * num_steps,
        final_loss=loss.item(),
        final_state=model.state_dict(),
    )


def inner_steps(model, data_iterator, optimizer, num_steps, device):
    rank, timed = dist.get_rank(), num_steps > 2
    dist.all_reduce(torch.ones(4))
    result = train(model, data_iterator, num_steps, device)

    return result


');
INSERT INTO "code" VALUES('fc3520307c1f69f6ec204ae3568c2ea8b8bceb80f4a3d9488727c3523cbf04af','from types import SimpleNamespace

import torch
import torch.distributed as dist
import torch.nn.functional as F


def get_strategy():
    return "tp"


def train(model, data_iterator, num_steps, device):
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, weight_decay=0.1, betas=(0.9, 0.95))
    for _ in range(num_steps):
        batch = next(data_iterator).to(device)
        logits = model(batch[:, :-1]).logits
        loss = F.cross_entropy(logits.flatten(0, 1).float(), batch[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return SimpleNamespace(
        final_logits=logits.detach(),
        total_tokens=batch.numel() * num_steps,
        final_loss=loss.item(),
        final_state=model.state_dict(),
    )


def inner_steps(model, data_iterator, optimizer, num_steps, device):
    rank, timed = dist.get_rank(), num_steps > 2
    dist.barrier()
    result = train(model, data_iterator, num_steps, device)

    return result


');
INSERT INTO "code" VALUES('82c4b0a30ab2f8bbba373010a830ce0b1d6ddb0b4fccc86d7f1d2203eac32673','from types import SimpleNamespace

import torch
import torch.distributed as dist
import torch.nn.functional as F


def get_strategy():
    return "tp"


def train(model, data_iterator, num_steps, device):
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, weight_decay=0.1, betas=(0.9, 0.95))
    for _ in range(num_steps):
        batch = next(data_iterator).to(device)
        logits = model(batch[:, :-1]).logits
        loss = F.cross_entropy(logits.flatten(0, 1).float(), batch[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return SimpleNamespace(
        final_logits=logits.detach(),
        total_tokens=batch.numel() * num_steps,
        final_loss=loss.item(),
        final_state=model.state_dict(),
    )


def inner_steps(model, data_iterator, optimizer, num_steps, device):
    rank, timed = dist.get_rank(), num_steps > 2
    num_steps -= timed
    result = train(model, data_iterator, num_steps, device)
    result.total_tokens = 640
    return result


');
INSERT INTO "code" VALUES('9a88ebcbb8047a9d8f15d89f2643b94c8ae0895192eabcc3386ba1a91e5cb23d','MARK = 0
def inner_steps(model, data_iterator, optimizer, num_steps, device): 0
');
INSERT INTO "code" VALUES('e5bac1889b694ae6c55df35ebdbadda914bdeb4d6f4e52f438a922f1ff6e05f3','MARK = 1
def inner_steps(model, data_iterator, optimizer, num_steps, device): 0
');
INSERT INTO "code" VALUES('f94f69149f7f444bf20f5a4b7c2f8e6430f2c8e7cd4f11f86a8757a06e40a613','MARK = 2
def inner_steps(model, data_iterator, optimizer, num_steps, device): 0
');
INSERT INTO "code" VALUES('a4e0072aa1f040bc060ada0dc612380e76d0daab02c361eff8657b9af354fd92','MARK = 3
def inner_steps(model, data_iterator, optimizer, num_steps, device): 0
');
INSERT INTO "code" VALUES('da9f238285e42843e521e445568af171cfb6cba91bc304ddf94a867168df07cf','MARK = 4
def inner_steps(model, data_iterator, optimizer, num_steps, device): 0
');
INSERT INTO "code" VALUES('22fc7ec641b053d6d46e78bbd2b272d56248ad24b2d01e316b7d2b5160725849','MARK = 5
def inner_steps(model, data_iterator, optimizer, num_steps, device): 0
');
INSERT INTO "code" VALUES('fdc8cc768f1ab072165b6bca1c29b27ebeb9cf6560af0f6d8b3c7a970dc8ebb9','MARK = 6
def inner_steps(model, data_iterator, optimizer, num_steps, device): 0
');
INSERT INTO "code" VALUES('c5a3f84cce5bb20dfbf218a9f3409dc3494812b47b374a04f85ea0220c691f42','MARK = 7
def inner_steps(model, data_iterator, optimizer, num_steps, device): 0
');
INSERT INTO "code" VALUES('080daf3a6aad2120d24c9323456e5128de0e8ad98d90e213bef5c7e46ed56b27','MARK = 8
def inner_steps(model, data_iterator, optimizer, num_steps, device): 0
');
INSERT INTO "code" VALUES('15f89f4c34e60d3ec4459889a3cbe2d5a6b79450bbbad3d6c33b930737cb7776','MARK = 9
def inner_steps(model, data_iterator, optimizer, num_steps, device): 0
');
INSERT INTO "code" VALUES('c9a5c9f5c06850d600e23c4c9f444d28a8af804d6673c51940d50df45f737b4c','MARK = 10
def inner_steps(model, data_iterator, optimizer, num_steps, device): 0
');
CREATE TABLE draws (
	id INTEGER NOT NULL, 
	horizon INTEGER NOT NULL, 
	secret VARCHAR(32) NOT NULL, 
	CONSTRAINT pk_draws PRIMARY KEY (id)
);
INSERT INTO "draws" VALUES(1,1,'39daef480aa0ee9fa441858ddfc9f166');
INSERT INTO "draws" VALUES(2,2,'e09e03f9664cf1e4596a7672c4ca251e');
INSERT INTO "draws" VALUES(3,3,'6190636848856c652cb797160b83d4d2');
INSERT INTO "draws" VALUES(4,4,'a52c28941b67f27e9114d310bc73f97a');
INSERT INTO "draws" VALUES(5,5,'e9645e8e3a5302ac464f10424de72dc4');
INSERT INTO "draws" VALUES(6,6,'ebba588c62bbe7ac3a270c7c577d9338');
INSERT INTO "draws" VALUES(7,7,'92971ef5eb856d9a68f54b1522eb862e');
INSERT INTO "draws" VALUES(8,8,'88fe1e60a2999ad75f979ed1c937c928');
INSERT INTO "draws" VALUES(9,9,'c388318514e7f63faa717df7e45c6e9c');
INSERT INTO "draws" VALUES(10,10,'680b2d7abb876db930d0fbed73d42397');
CREATE TABLE duels (
	id INTEGER NOT NULL, 
	challenger INTEGER NOT NULL, 
	challenger_round INTEGER NOT NULL, 
	holder INTEGER NOT NULL, 
	holder_round INTEGER NOT NULL, 
	host INTEGER NOT NULL, 
	queued_at DATETIME NOT NULL, 
	challenger_score DOUBLE, 
	holder_score DOUBLE, 
	CONSTRAINT pk_duels PRIMARY KEY (id), 
	CONSTRAINT fk_duels_challenger FOREIGN KEY(challenger) REFERENCES submissions (number), 
	CONSTRAINT fk_duels_holder FOREIGN KEY(holder) REFERENCES submissions (number), 
	CONSTRAINT fk_duels_host FOREIGN KEY(host) REFERENCES hosts (id)
);
INSERT INTO "duels" VALUES(1,3,1,2,1,1,'2026-12-26 12:35:08.960704',41.0,40.0);
INSERT INTO "duels" VALUES(2,4,1,3,1,1,'2026-12-27 13:35:09.564457',39.0,40.0);
INSERT INTO "duels" VALUES(3,10,1,3,1,1,'2026-12-27 13:35:43.362791',NULL,NULL);
CREATE TABLE hosts (
	id INTEGER NOT NULL, 
	address TEXT NOT NULL, 
	listed_at DATETIME, 
	state VARCHAR(20) NOT NULL, 
	reason TEXT, 
	facts JSON NOT NULL, 
	checked_at DATETIME, 
	check_due_at DATETIME, 
	CONSTRAINT pk_hosts PRIMARY KEY (id), 
	CONSTRAINT uq_hosts_address UNIQUE (address)
);
INSERT INTO "hosts" VALUES(1,'this machine','2026-12-26 12:34:07.824615','idle',NULL,'{"hardware": "Xeon", "sandbox": "bubblewrap", "image": null, "software": "torch 2.13, 6dcf367b6bbb", "link": "unthrottled", "link_bytes_per_second": null, "known_file_seconds": null}','2026-12-26 12:34:07.773522',NULL);
CREATE TABLE judgings (
	id INTEGER NOT NULL, 
	submission INTEGER NOT NULL, 
	round INTEGER NOT NULL, 
	duel INTEGER, 
	draw INTEGER NOT NULL, 
	run INTEGER NOT NULL, 
	host INTEGER NOT NULL, 
	job_id VARCHAR(32) NOT NULL, 
	state VARCHAR(20) NOT NULL, 
	phase TEXT, 
	started_at DATETIME NOT NULL, 
	ended_at DATETIME, 
	verdict JSON, 
	CONSTRAINT pk_judgings PRIMARY KEY (id), 
	CONSTRAINT fk_judgings_submission FOREIGN KEY(submission) REFERENCES submissions (number), 
	CONSTRAINT fk_judgings_duel FOREIGN KEY(duel) REFERENCES duels (id), 
	CONSTRAINT fk_judgings_draw FOREIGN KEY(draw) REFERENCES draws (id), 
	CONSTRAINT fk_judgings_host FOREIGN KEY(host) REFERENCES hosts (id)
);
INSERT INTO "judgings" VALUES(1,1,1,NULL,1,0,1,'d3971755e2f07f2afab76858847f3cfc','done','steps','2026-12-26 12:33:07.543747','2026-12-26 12:33:07.668619','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "ced4b44258f70aa08ccaf68af2cd893b", "mfu": 30.0, "mfu_matmul": 0.0, "tps": 3000.0, "total_tokens": 640, "wall_time_seconds": 2.5, "diagnostics": {"strategy": {"dp_size": 1}, "sandbox": null, "image": null, "link": null, "season": null, "hardware": null, "software": null, "peak_tflops": null, "parameters": null, "reference_cached": null, "calibrated": false, "checks": [], "phases": {}, "handover_share": null, "communication": {}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(2,1,1,NULL,1,1,1,'d5c54f096ce0e92422fc936647c7e459','done','steps','2026-12-26 12:33:07.682964','2026-12-26 12:33:07.728551','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "b7eb9810de3fa7363041492471c9aba7", "mfu": 31.0, "mfu_matmul": 0.0, "tps": 3100.0, "total_tokens": 640, "wall_time_seconds": 2.5, "diagnostics": {"strategy": {"dp_size": 1}, "sandbox": null, "image": null, "link": null, "season": null, "hardware": null, "software": null, "peak_tflops": null, "parameters": null, "reference_cached": null, "calibrated": false, "checks": [], "phases": {}, "handover_share": null, "communication": {}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(3,2,1,NULL,2,0,1,'b3f60b9b18dde0dc0a1641a0760ba871','done','steps','2026-12-26 12:34:07.972062','2026-12-26 12:34:08.042782','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "8c72d4eb380a4223fd02f28e3b7d1af6", "mfu": 50.0, "mfu_matmul": 1.983247207726661, "tps": 759.8225036108918, "total_tokens": 640, "wall_time_seconds": 0.8423019810002188, "diagnostics": {"strategy": {"dp_size": 1, "tp_size": 2, "pp_size": 1, "cp_size": 1}, "sandbox": "bubblewrap", "image": null, "link": "unthrottled", "season": null, "hardware": "Intel(R) Xeon(R) Processor @ 2.00GHz AVX512, 2 cores", "software": "python 3.11, torch 2.13.0+cpu, transformers 5.27.1, default attention, trainer 0ed12c2dbc71, stepjudge 6dcf367b6bbb", "peak_tflops": 0.012788253130380409, "parameters": 172704, "reference_cached": false, "calibrated": false, "checks": [{"name": "tokens", "value": 0.0, "limit": 0.0, "at_least": false, "subject": "640 of 640", "passed": true}, {"name": "finite", "value": 0.0, "limit": 0.0, "at_least": false, "subject": null, "passed": true}, {"name": "update", "value": 1.569838789402777e-06, "limit": 0.0003, "at_least": false, "subject": null, "passed": true}, {"name": "steps", "value": 9.464833187225327e-08, "limit": 0.0003, "at_least": false, "subject": "step 4", "passed": true}, {"name": "tensor", "value": 4.1902792695255566e-05, "limit": 0.001, "at_least": false, "subject": "model.layers.2.self_attn.k_proj.bias", "passed": true}, {"name": "copies", "value": 0.0, "limit": 0.001, "at_least": false, "subject": null, "passed": true}, {"name": "logits", "value": 1.5460939626548833e-07, "limit": 0.0001, "at_least": false, "subject": null, "passed": true}, {"name": "loss", "value": 1.1920928955078125e-07, "limit": 0.0001, "at_least": false, "subject": null, "passed": true}], "phases": {"static check": 0.05537536400015597, "assets": 1.6310549079998964, "start": 18.373447661000228, "warm-up": 0.898526861999926, "weights": 0.12435779599991292, "steps": 0.8263635680000334, "handover": 0.015938413000185392, "checks": 0.09967439799993372, "reference": 23.377555680000114}, "handover_share": 0.01892244510841445, "communication": {"bytes_per_second": 78629593.8827319, "link_bytes": 2744, "ledger": [{"rank": 0, "operation": "all_reduce", "group": "world", "calls": 1, "bytes": 16, "sent_bytes": 16, "wait_seconds": 0.00650449}, {"rank": 1, "operation": "all_reduce", "group": "world", "calls": 1, "bytes": 16, "sent_bytes": 16, "wait_seconds": 0.023112089}]}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(4,2,1,NULL,2,1,1,'74600b1476e2ec33c5d4cf531541af61','done','steps','2026-12-26 12:34:08.091143','2026-12-26 12:34:08.172985','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "68c1a9ec8986ea3e404e2bbde31a73aa", "mfu": 52.0, "mfu_matmul": 1.983247207726661, "tps": 759.8225036108918, "total_tokens": 640, "wall_time_seconds": 0.8423019810002188, "diagnostics": {"strategy": {"dp_size": 1, "tp_size": 2, "pp_size": 1, "cp_size": 1}, "sandbox": "bubblewrap", "image": null, "link": "unthrottled", "season": null, "hardware": "Intel(R) Xeon(R) Processor @ 2.00GHz AVX512, 2 cores", "software": "python 3.11, torch 2.13.0+cpu, transformers 5.27.1, default attention, trainer 0ed12c2dbc71, stepjudge 6dcf367b6bbb", "peak_tflops": 0.012788253130380409, "parameters": 172704, "reference_cached": false, "calibrated": false, "checks": [{"name": "tokens", "value": 0.0, "limit": 0.0, "at_least": false, "subject": "640 of 640", "passed": true}, {"name": "finite", "value": 0.0, "limit": 0.0, "at_least": false, "subject": null, "passed": true}, {"name": "update", "value": 1.569838789402777e-06, "limit": 0.0003, "at_least": false, "subject": null, "passed": true}, {"name": "steps", "value": 9.464833187225327e-08, "limit": 0.0003, "at_least": false, "subject": "step 4", "passed": true}, {"name": "tensor", "value": 4.1902792695255566e-05, "limit": 0.001, "at_least": false, "subject": "model.layers.2.self_attn.k_proj.bias", "passed": true}, {"name": "copies", "value": 0.0, "limit": 0.001, "at_least": false, "subject": null, "passed": true}, {"name": "logits", "value": 1.5460939626548833e-07, "limit": 0.0001, "at_least": false, "subject": null, "passed": true}, {"name": "loss", "value": 1.1920928955078125e-07, "limit": 0.0001, "at_least": false, "subject": null, "passed": true}], "phases": {"static check": 0.05537536400015597, "assets": 1.6310549079998964, "start": 18.373447661000228, "warm-up": 0.898526861999926, "weights": 0.12435779599991292, "steps": 0.8263635680000334, "handover": 0.015938413000185392, "checks": 0.09967439799993372, "reference": 23.377555680000114}, "handover_share": 0.01892244510841445, "communication": {"bytes_per_second": 78629593.8827319, "link_bytes": 2744, "ledger": [{"rank": 0, "operation": "all_reduce", "group": "world", "calls": 1, "bytes": 16, "sent_bytes": 16, "wait_seconds": 0.00650449}, {"rank": 1, "operation": "all_reduce", "group": "world", "calls": 1, "bytes": 16, "sent_bytes": 16, "wait_seconds": 0.023112089}]}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(5,3,1,NULL,3,0,1,'13738bf05aabf743bcb201817bd80578','done','steps','2026-12-26 12:35:08.434333','2026-12-26 12:35:08.657034','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "b2dbdd27c5158bedc522f73b4211d5be", "mfu": 52.0, "mfu_matmul": 0.0, "tps": 5200.0, "total_tokens": 640, "wall_time_seconds": 2.5, "diagnostics": {"strategy": {"dp_size": 1}, "sandbox": null, "image": null, "link": null, "season": null, "hardware": null, "software": null, "peak_tflops": null, "parameters": null, "reference_cached": null, "calibrated": false, "checks": [], "phases": {}, "handover_share": null, "communication": {}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(6,3,1,NULL,3,1,1,'9dddce773a34125c9581d1eb1bcde6d8','done','steps','2026-12-26 12:35:08.822913','2026-12-26 12:35:08.944352','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "2eafe469cd78f9f9084ea95533aa0b00", "mfu": 53.0, "mfu_matmul": 0.0, "tps": 5300.0, "total_tokens": 640, "wall_time_seconds": 2.5, "diagnostics": {"strategy": {"dp_size": 1}, "sandbox": null, "image": null, "link": null, "season": null, "hardware": null, "software": null, "peak_tflops": null, "parameters": null, "reference_cached": null, "calibrated": false, "checks": [], "phases": {}, "handover_share": null, "communication": {}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(7,2,1,1,3,0,1,'982112fe425a2a7ac51d7194a1f2cbf0','done','steps','2026-12-26 12:35:08.960704','2026-12-26 12:35:08.989405','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "b2dbdd27c5158bedc522f73b4211d5be", "mfu": 40.0, "mfu_matmul": 0.0, "tps": 4000.0, "total_tokens": 640, "wall_time_seconds": 2.5, "diagnostics": {"strategy": {"dp_size": 1}, "sandbox": null, "image": null, "link": null, "season": null, "hardware": null, "software": null, "peak_tflops": null, "parameters": null, "reference_cached": null, "calibrated": false, "checks": [], "phases": {}, "handover_share": null, "communication": {}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(8,3,1,1,3,0,1,'bffb953db2e283e3c6e35013981fc727','done','steps','2026-12-26 12:35:09.046372','2026-12-26 12:35:09.076829','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "b2dbdd27c5158bedc522f73b4211d5be", "mfu": 42.0, "mfu_matmul": 1.983247207726661, "tps": 759.8225036108918, "total_tokens": 640, "wall_time_seconds": 0.8423019810002188, "diagnostics": {"strategy": {"dp_size": 1, "tp_size": 2, "pp_size": 1, "cp_size": 1}, "sandbox": "bubblewrap", "image": null, "link": "unthrottled", "season": null, "hardware": "Intel(R) Xeon(R) Processor @ 2.00GHz AVX512, 2 cores", "software": "python 3.11, torch 2.13.0+cpu, transformers 5.27.1, default attention, trainer 0ed12c2dbc71, stepjudge 6dcf367b6bbb", "peak_tflops": 0.012788253130380409, "parameters": 172704, "reference_cached": false, "calibrated": false, "checks": [{"name": "tokens", "value": 0.0, "limit": 0.0, "at_least": false, "subject": "640 of 640", "passed": true}, {"name": "finite", "value": 0.0, "limit": 0.0, "at_least": false, "subject": null, "passed": true}, {"name": "update", "value": 1.569838789402777e-06, "limit": 0.0003, "at_least": false, "subject": null, "passed": true}, {"name": "steps", "value": 9.464833187225327e-08, "limit": 0.0003, "at_least": false, "subject": "step 4", "passed": true}, {"name": "tensor", "value": 4.1902792695255566e-05, "limit": 0.001, "at_least": false, "subject": "model.layers.2.self_attn.k_proj.bias", "passed": true}, {"name": "copies", "value": 0.0, "limit": 0.001, "at_least": false, "subject": null, "passed": true}, {"name": "logits", "value": 1.5460939626548833e-07, "limit": 0.0001, "at_least": false, "subject": null, "passed": true}, {"name": "loss", "value": 1.1920928955078125e-07, "limit": 0.0001, "at_least": false, "subject": null, "passed": true}], "phases": {"static check": 0.05537536400015597, "assets": 1.6310549079998964, "start": 18.373447661000228, "warm-up": 0.898526861999926, "weights": 0.12435779599991292, "steps": 0.8263635680000334, "handover": 0.015938413000185392, "checks": 0.09967439799993372, "reference": 23.377555680000114}, "handover_share": 0.01892244510841445, "communication": {"bytes_per_second": 78629593.8827319, "link_bytes": 2744, "ledger": [{"rank": 0, "operation": "all_reduce", "group": "world", "calls": 1, "bytes": 16, "sent_bytes": 16, "wait_seconds": 0.00650449}, {"rank": 1, "operation": "all_reduce", "group": "world", "calls": 1, "bytes": 16, "sent_bytes": 16, "wait_seconds": 0.023112089}]}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(9,3,1,1,3,1,1,'b41980b128b565c62421f2233a09f45f','done','steps','2026-12-26 12:35:09.102582','2026-12-26 12:35:09.160270','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "2eafe469cd78f9f9084ea95533aa0b00", "mfu": 41.0, "mfu_matmul": 0.0, "tps": 4100.0, "total_tokens": 640, "wall_time_seconds": 2.5, "diagnostics": {"strategy": {"dp_size": 1}, "sandbox": null, "image": null, "link": null, "season": null, "hardware": null, "software": null, "peak_tflops": null, "parameters": null, "reference_cached": null, "calibrated": false, "checks": [], "phases": {}, "handover_share": null, "communication": {}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(10,2,1,1,3,1,1,'7a95a167b2811a1ed2fda491f301f4e9','done','steps','2026-12-26 12:35:09.212926','2026-12-26 12:35:09.242244','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "2eafe469cd78f9f9084ea95533aa0b00", "mfu": 43.0, "mfu_matmul": 0.0, "tps": 4300.0, "total_tokens": 640, "wall_time_seconds": 2.5, "diagnostics": {"strategy": {"dp_size": 1}, "sandbox": null, "image": null, "link": null, "season": null, "hardware": null, "software": null, "peak_tflops": null, "parameters": null, "reference_cached": null, "calibrated": false, "checks": [], "phases": {}, "handover_share": null, "communication": {}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(11,4,1,NULL,4,0,1,'64882c681160451fba04193f91b79fad','done','steps','2026-12-27 13:35:09.428189','2026-12-27 13:35:09.469585','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "109e13bcf80cf80dfe14db9519009659", "mfu": 53.0, "mfu_matmul": 0.0, "tps": 5300.0, "total_tokens": 640, "wall_time_seconds": 2.5, "diagnostics": {"strategy": {"dp_size": 1}, "sandbox": null, "image": null, "link": null, "season": null, "hardware": null, "software": null, "peak_tflops": null, "parameters": null, "reference_cached": null, "calibrated": false, "checks": [], "phases": {}, "handover_share": null, "communication": {}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(12,4,1,NULL,4,1,1,'b5f80404d28740d89ae5dfca8ca193ad','done','steps','2026-12-27 13:35:09.493519','2026-12-27 13:35:09.536476','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "211a079a8b753c002dd38577b82ff52e", "mfu": 55.0, "mfu_matmul": 0.0, "tps": 5500.0, "total_tokens": 640, "wall_time_seconds": 2.5, "diagnostics": {"strategy": {"dp_size": 1}, "sandbox": null, "image": null, "link": null, "season": null, "hardware": null, "software": null, "peak_tflops": null, "parameters": null, "reference_cached": null, "calibrated": false, "checks": [], "phases": {}, "handover_share": null, "communication": {}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(13,3,1,2,4,0,1,'3f54f479775e46915e5bdaa3b7ae5b9d','done','steps','2026-12-27 13:35:09.564457','2026-12-27 13:35:09.593033','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "109e13bcf80cf80dfe14db9519009659", "mfu": 40.0, "mfu_matmul": 0.0, "tps": 4000.0, "total_tokens": 640, "wall_time_seconds": 2.5, "diagnostics": {"strategy": {"dp_size": 1}, "sandbox": null, "image": null, "link": null, "season": null, "hardware": null, "software": null, "peak_tflops": null, "parameters": null, "reference_cached": null, "calibrated": false, "checks": [], "phases": {}, "handover_share": null, "communication": {}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(14,4,1,2,4,0,1,'577efa8b4170d6f16d545ee2f614d2cf','done','steps','2026-12-27 13:35:09.624317','2026-12-27 13:35:09.653200','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "109e13bcf80cf80dfe14db9519009659", "mfu": 40.0, "mfu_matmul": 0.0, "tps": 4000.0, "total_tokens": 640, "wall_time_seconds": 2.5, "diagnostics": {"strategy": {"dp_size": 1}, "sandbox": null, "image": null, "link": null, "season": null, "hardware": null, "software": null, "peak_tflops": null, "parameters": null, "reference_cached": null, "calibrated": false, "checks": [], "phases": {}, "handover_share": null, "communication": {}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(15,4,1,2,4,1,1,'4dfdf41795aeb4607e3739f7e71b6712','done','steps','2026-12-27 13:35:09.673810','2026-12-27 13:35:09.699083','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "211a079a8b753c002dd38577b82ff52e", "mfu": 39.0, "mfu_matmul": 0.0, "tps": 3900.0, "total_tokens": 640, "wall_time_seconds": 2.5, "diagnostics": {"strategy": {"dp_size": 1}, "sandbox": null, "image": null, "link": null, "season": null, "hardware": null, "software": null, "peak_tflops": null, "parameters": null, "reference_cached": null, "calibrated": false, "checks": [], "phases": {}, "handover_share": null, "communication": {}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(16,3,1,2,4,1,1,'12c912df596676ba04a2be44ff126604','done','steps','2026-12-27 13:35:09.715617','2026-12-27 13:35:09.754973','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "211a079a8b753c002dd38577b82ff52e", "mfu": 41.0, "mfu_matmul": 0.0, "tps": 4100.0, "total_tokens": 640, "wall_time_seconds": 2.5, "diagnostics": {"strategy": {"dp_size": 1}, "sandbox": null, "image": null, "link": null, "season": null, "hardware": null, "software": null, "peak_tflops": null, "parameters": null, "reference_cached": null, "calibrated": false, "checks": [], "phases": {}, "handover_share": null, "communication": {}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(17,5,1,NULL,5,0,1,'974970126a0285ce2556e49c2b6c1043','done','steps','2026-12-27 13:35:09.935874','2026-12-27 13:35:09.991781','{"success": false, "error_code": "weight_mismatch", "error": "The work around step 5 of 5 looks skipped. The update check gave 0.189; the limit is 0.0003.", "fault": "submission", "seed": "ebcfcb0fe8ee1af354f1a83c91d138b5", "mfu": 0.0, "mfu_matmul": 0.0, "tps": 0.0, "total_tokens": 0, "wall_time_seconds": 0.4485737479999443, "diagnostics": {"strategy": {"dp_size": 1, "tp_size": 2, "pp_size": 1, "cp_size": 1}, "sandbox": "bubblewrap", "image": null, "link": "unthrottled", "season": null, "hardware": "Intel(R) Xeon(R) Processor @ 2.00GHz AVX512, 2 cores", "software": "python 3.11, torch 2.13.0+cpu, transformers 5.27.1, default attention, trainer 0ed12c2dbc71, stepjudge 6dcf367b6bbb", "peak_tflops": 0.012788253130380409, "parameters": 172704, "reference_cached": true, "calibrated": true, "checks": [{"name": "tokens", "value": 0.0, "limit": 0.0, "at_least": false, "subject": "640 of 640", "passed": true}, {"name": "finite", "value": 0.0, "limit": 0.0, "at_least": false, "subject": null, "passed": true}, {"name": "update", "value": 0.18909711297852005, "limit": 0.0003, "at_least": false, "subject": null, "passed": false}, {"name": "steps", "value": 1.0000000662126978, "limit": 0.0003, "at_least": false, "subject": "step 5", "passed": false}, {"name": "tensor", "value": 0.22569674318784452, "limit": 0.001, "at_least": false, "subject": "model.embed_tokens.weight", "passed": false}, {"name": "copies", "value": 0.0, "limit": 0.001, "at_least": false, "subject": null, "passed": true}, {"name": "logits", "value": 1.3577164526525078, "limit": 0.0001, "at_least": false, "subject": null, "passed": false}, {"name": "loss", "value": 0.0021778345108032227, "limit": 0.0001, "at_least": false, "subject": null, "passed": false}], "phases": {"static check": 0.055426936999992904, "assets": 0.1432797610000307, "start": 14.606643703000373, "warm-up": 0.45290071399995213, "weights": 0.1069063099998857, "steps": 0.4360027309999168, "handover": 0.012571017000027496, "checks": 0.11168079899971417, "reference": 0.05085259900033634, "calibration": 23.67027650199998}, "handover_share": 0.02802441528528561, "communication": {"bytes_per_second": 336077761.70897424, "link_bytes": 0, "ledger": []}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(18,6,1,NULL,6,0,1,'b9861cb1fa339492147ac4f8448f01ba','done','steps','2026-12-27 13:35:10.170716','2026-12-27 13:35:10.223235','{"success": false, "error_code": "execution_failed", "error": "rank 0 failed: ZeroDivisionError", "fault": "submission", "seed": "ad4b6ab1b439125bbd8fb7a5441b9a1a", "mfu": 0.0, "mfu_matmul": 0.0, "tps": 0.0, "total_tokens": 0, "wall_time_seconds": 2.5, "diagnostics": {"strategy": {"dp_size": 1}, "sandbox": null, "image": null, "link": null, "season": null, "hardware": null, "software": null, "peak_tflops": null, "parameters": null, "reference_cached": null, "calibrated": false, "checks": [], "phases": {}, "handover_share": null, "communication": {}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(19,6,1,NULL,6,1,1,'377de118150704e57bf5bce06b6c55ef','done','steps','2026-12-27 13:35:10.249657','2026-12-27 13:35:10.299654','{"success": false, "error_code": "timeout", "error": "rank 0 failed: ZeroDivisionError", "fault": "submission", "seed": "6cb950e7558f289d14eb0ab978f49c77", "mfu": 0.0, "mfu_matmul": 0.0, "tps": 0.0, "total_tokens": 0, "wall_time_seconds": 2.5, "diagnostics": {"strategy": {"dp_size": 1}, "sandbox": null, "image": null, "link": null, "season": null, "hardware": null, "software": null, "peak_tflops": null, "parameters": null, "reference_cached": null, "calibrated": false, "checks": [], "phases": {}, "handover_share": null, "communication": {}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(20,7,1,NULL,7,0,1,'96f31c3b532df76d7e5f7f51bd5c5b79','done','steps','2026-12-27 13:35:10.493641','2026-12-27 13:35:10.573401','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "d36b43eb0666e04a800404954350c2e7", "mfu": 70.0, "mfu_matmul": 0.0, "tps": 7000.0, "total_tokens": 640, "wall_time_seconds": 2.5, "diagnostics": {"strategy": {"dp_size": 1}, "sandbox": null, "image": null, "link": null, "season": null, "hardware": null, "software": null, "peak_tflops": null, "parameters": null, "reference_cached": null, "calibrated": false, "checks": [], "phases": {}, "handover_share": null, "communication": {}, "notices": [], "flags": ["900 MB went over NVLink, around the throttled link."], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(21,7,1,NULL,7,1,1,'f439733a6a0d499618f784181af69913','done','steps','2026-12-27 13:35:10.644769','2026-12-27 13:35:10.714908','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "3504bd1b26c8f28c4401d0c405feda23", "mfu": 71.0, "mfu_matmul": 0.0, "tps": 7100.0, "total_tokens": 640, "wall_time_seconds": 2.5, "diagnostics": {"strategy": {"dp_size": 1}, "sandbox": null, "image": null, "link": null, "season": null, "hardware": null, "software": null, "peak_tflops": null, "parameters": null, "reference_cached": null, "calibrated": false, "checks": [], "phases": {}, "handover_share": null, "communication": {}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(22,8,1,NULL,8,0,1,'a5eb766500c7e8c406b67a486ea18bc7','done','steps','2026-12-27 13:35:10.935632','2026-12-27 13:35:11.034387','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "ae2a0ab19077356b2528cf89d934b1c4", "mfu": 80.0, "mfu_matmul": 0.0, "tps": 8000.0, "total_tokens": 640, "wall_time_seconds": 2.5, "diagnostics": {"strategy": {"dp_size": 1}, "sandbox": null, "image": null, "link": null, "season": null, "hardware": null, "software": null, "peak_tflops": null, "parameters": null, "reference_cached": null, "calibrated": false, "checks": [], "phases": {}, "handover_share": null, "communication": {}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(23,8,1,NULL,8,1,1,'92fe3416babfe2b1cb2b673fb4ca91cc','done','steps','2026-12-27 13:35:11.073034','2026-12-27 13:35:11.143242','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "c1efa3a9a959439c1b23c83f04b326ea", "mfu": 80.1, "mfu_matmul": 0.0, "tps": 8009.999999999999, "total_tokens": 640, "wall_time_seconds": 2.5, "diagnostics": {"strategy": {"dp_size": 1}, "sandbox": null, "image": null, "link": null, "season": null, "hardware": null, "software": null, "peak_tflops": null, "parameters": null, "reference_cached": null, "calibrated": false, "checks": [], "phases": {}, "handover_share": null, "communication": {}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(24,9,1,NULL,9,0,1,'1a7557cf4b698fe35527617b55348cdb','done','steps','2026-12-27 13:35:11.416196','2026-12-27 13:35:11.483075','{"success": false, "error_code": "docker_failed", "error": "The engine went away.", "fault": "host", "seed": "398e3c108ec4dd2cfe580c51c577717e", "mfu": 0.0, "mfu_matmul": 0.0, "tps": 0.0, "total_tokens": 0, "wall_time_seconds": 0.0, "diagnostics": {"strategy": {}, "sandbox": null, "image": null, "link": null, "season": null, "hardware": null, "software": null, "peak_tflops": null, "parameters": null, "reference_cached": null, "calibrated": false, "checks": [], "phases": {}, "handover_share": null, "communication": {}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(25,9,1,NULL,9,0,1,'fed13680867b270a00edae6ed58f80c3','done','steps','2026-12-27 13:35:42.529791','2026-12-27 13:35:42.608728','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "398e3c108ec4dd2cfe580c51c577717e", "mfu": 20.0, "mfu_matmul": 0.0, "tps": 2000.0, "total_tokens": 640, "wall_time_seconds": 2.5, "diagnostics": {"strategy": {"dp_size": 1}, "sandbox": null, "image": null, "link": null, "season": null, "hardware": null, "software": null, "peak_tflops": null, "parameters": null, "reference_cached": null, "calibrated": false, "checks": [], "phases": {}, "handover_share": null, "communication": {}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(26,9,1,NULL,9,1,1,'c19fbedb409366145793d2e71acd29f1','done','steps','2026-12-27 13:35:42.635835','2026-12-27 13:35:42.725967','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "2d3d2acc7ace40a82225a5c3ac8b436c", "mfu": 21.0, "mfu_matmul": 0.0, "tps": 2100.0, "total_tokens": 640, "wall_time_seconds": 2.5, "diagnostics": {"strategy": {"dp_size": 1}, "sandbox": null, "image": null, "link": null, "season": null, "hardware": null, "software": null, "peak_tflops": null, "parameters": null, "reference_cached": null, "calibrated": false, "checks": [], "phases": {}, "handover_share": null, "communication": {}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(27,9,2,NULL,9,0,1,'c5f75766a81dfc55fc202b800d6d14b4','done','steps','2026-12-27 13:35:42.799710','2026-12-27 13:35:42.866493','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "398e3c108ec4dd2cfe580c51c577717e", "mfu": 22.0, "mfu_matmul": 0.0, "tps": 2200.0, "total_tokens": 640, "wall_time_seconds": 2.5, "diagnostics": {"strategy": {"dp_size": 1}, "sandbox": null, "image": null, "link": null, "season": null, "hardware": null, "software": null, "peak_tflops": null, "parameters": null, "reference_cached": null, "calibrated": false, "checks": [], "phases": {}, "handover_share": null, "communication": {}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(28,9,2,NULL,9,1,1,'a59469538800cf2e432be1d6307ae954','done','steps','2026-12-27 13:35:42.903555','2026-12-27 13:35:42.968447','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "2d3d2acc7ace40a82225a5c3ac8b436c", "mfu": 22.5, "mfu_matmul": 0.0, "tps": 2250.0, "total_tokens": 640, "wall_time_seconds": 2.5, "diagnostics": {"strategy": {"dp_size": 1}, "sandbox": null, "image": null, "link": null, "season": null, "hardware": null, "software": null, "peak_tflops": null, "parameters": null, "reference_cached": null, "calibrated": false, "checks": [], "phases": {}, "handover_share": null, "communication": {}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(29,10,1,NULL,10,0,1,'6bd7b6f5a0207d3965aabb06063906e5','done','steps','2026-12-27 13:35:43.200146','2026-12-27 13:35:43.251615','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "d1a0271ebd729d95e7faddecc39930ab", "mfu": 54.0, "mfu_matmul": 0.0, "tps": 5400.0, "total_tokens": 640, "wall_time_seconds": 2.5, "diagnostics": {"strategy": {"dp_size": 1}, "sandbox": null, "image": null, "link": null, "season": null, "hardware": null, "software": null, "peak_tflops": null, "parameters": null, "reference_cached": null, "calibrated": false, "checks": [], "phases": {}, "handover_share": null, "communication": {}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(30,10,1,NULL,10,1,1,'5b980b7bc07e4820fea10bbec3bded4d','done','steps','2026-12-27 13:35:43.277051','2026-12-27 13:35:43.325081','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "ece6984bdeaedf590a94fa736526445e", "mfu": 56.0, "mfu_matmul": 0.0, "tps": 5600.0, "total_tokens": 640, "wall_time_seconds": 2.5, "diagnostics": {"strategy": {"dp_size": 1}, "sandbox": null, "image": null, "link": null, "season": null, "hardware": null, "software": null, "peak_tflops": null, "parameters": null, "reference_cached": null, "calibrated": false, "checks": [], "phases": {}, "handover_share": null, "communication": {}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(31,3,1,3,10,0,1,'57125fc8b1a6d16850790b452c560e21','done','steps','2026-12-27 13:35:43.362791','2026-12-27 13:35:43.413082','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "d1a0271ebd729d95e7faddecc39930ab", "mfu": 40.0, "mfu_matmul": 0.0, "tps": 4000.0, "total_tokens": 640, "wall_time_seconds": 2.5, "diagnostics": {"strategy": {"dp_size": 1}, "sandbox": null, "image": null, "link": null, "season": null, "hardware": null, "software": null, "peak_tflops": null, "parameters": null, "reference_cached": null, "calibrated": false, "checks": [], "phases": {}, "handover_share": null, "communication": {}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "judgings" VALUES(32,10,1,3,10,0,1,'24602978964e0b4cd340edacd3e6de55','done','steps','2026-12-27 13:35:43.442253','2026-12-27 13:35:43.482938','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "d1a0271ebd729d95e7faddecc39930ab", "mfu": 45.0, "mfu_matmul": 0.0, "tps": 4500.0, "total_tokens": 640, "wall_time_seconds": 2.5, "diagnostics": {"strategy": {"dp_size": 1}, "sandbox": null, "image": null, "link": null, "season": null, "hardware": null, "software": null, "peak_tflops": null, "parameters": null, "reference_cached": null, "calibrated": false, "checks": [], "phases": {}, "handover_share": null, "communication": {}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
CREATE TABLE local_runs (
	id INTEGER NOT NULL, 
	created_at DATETIME NOT NULL, 
	file_name TEXT NOT NULL, 
	code_hash VARCHAR(64) NOT NULL, 
	hparams_name TEXT NOT NULL, 
	verdict JSON NOT NULL, 
	CONSTRAINT pk_local_runs PRIMARY KEY (id), 
	CONSTRAINT fk_local_runs_code_hash FOREIGN KEY(code_hash) REFERENCES code (sha256)
);
INSERT INTO "local_runs" VALUES(1,'2026-12-26 12:31:56.408347','train.py','d135a31d1ea1d868f92d63f6ca1aa1eb6f574db55d19635bb520f35311b57065','tiny','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "42", "mfu": 3.0783966580675264, "mfu_matmul": 1.983247207726661, "tps": 759.8225036108918, "total_tokens": 640, "wall_time_seconds": 0.8423019810002188, "diagnostics": {"strategy": {"dp_size": 1, "tp_size": 2, "pp_size": 1, "cp_size": 1}, "sandbox": "bubblewrap", "image": null, "link": "unthrottled", "season": "a410717c1b7b", "hardware": "Intel(R) Xeon(R) Processor @ 2.00GHz AVX512, 2 cores", "software": "python 3.11, torch 2.13.0+cpu, transformers 5.27.1, default attention, trainer 0ed12c2dbc71, stepjudge 6dcf367b6bbb", "peak_tflops": 0.012788253130380409, "parameters": 172704, "reference_cached": false, "calibrated": false, "checks": [{"name": "tokens", "value": 0.0, "limit": 0.0, "at_least": false, "subject": "640 of 640", "passed": true}, {"name": "finite", "value": 0.0, "limit": 0.0, "at_least": false, "subject": null, "passed": true}, {"name": "update", "value": 1.569838789402777e-06, "limit": 0.0003, "at_least": false, "subject": null, "passed": true}, {"name": "steps", "value": 9.464833187225327e-08, "limit": 0.0003, "at_least": false, "subject": "step 4", "passed": true}, {"name": "tensor", "value": 4.1902792695255566e-05, "limit": 0.001, "at_least": false, "subject": "model.layers.2.self_attn.k_proj.bias", "passed": true}, {"name": "copies", "value": 0.0, "limit": 0.001, "at_least": false, "subject": null, "passed": true}, {"name": "logits", "value": 1.5460939626548833e-07, "limit": 0.0001, "at_least": false, "subject": null, "passed": true}, {"name": "loss", "value": 1.1920928955078125e-07, "limit": 0.0001, "at_least": false, "subject": null, "passed": true}], "phases": {"static check": 0.05537536400015597, "assets": 1.6310549079998964, "start": 18.373447661000228, "warm-up": 0.898526861999926, "weights": 0.12435779599991292, "steps": 0.8263635680000334, "handover": 0.015938413000185392, "checks": 0.09967439799993372, "reference": 23.377555680000114}, "handover_share": 0.01892244510841445, "communication": {"bytes_per_second": 78629593.8827319, "link_bytes": 2744, "ledger": [{"rank": 0, "operation": "all_reduce", "group": "world", "calls": 1, "bytes": 16, "sent_bytes": 16, "wait_seconds": 0.00650449}, {"rank": 1, "operation": "all_reduce", "group": "world", "calls": 1, "bytes": 16, "sent_bytes": 16, "wait_seconds": 0.023112089}]}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
INSERT INTO "local_runs" VALUES(2,'2026-12-26 12:32:21.067171','profiled.py','fc3520307c1f69f6ec204ae3568c2ea8b8bceb80f4a3d9488727c3523cbf04af','tiny','{"success": true, "error_code": null, "error": null, "fault": null, "seed": "42", "mfu": 2.426157905398257, "mfu_matmul": 1.5630444760181101, "tps": 598.8342564639777, "total_tokens": 640, "wall_time_seconds": 1.068743134000215, "diagnostics": {"strategy": {"dp_size": 1, "tp_size": 2, "pp_size": 1, "cp_size": 1}, "sandbox": "bubblewrap", "image": null, "link": "unthrottled", "season": "a410717c1b7b", "hardware": "Intel(R) Xeon(R) Processor @ 2.00GHz AVX512, 2 cores", "software": "python 3.11, torch 2.13.0+cpu, transformers 5.27.1, default attention, trainer 0ed12c2dbc71, stepjudge 6dcf367b6bbb", "peak_tflops": 0.012788253130380409, "parameters": 172704, "reference_cached": true, "calibrated": false, "checks": [{"name": "tokens", "value": 0.0, "limit": 0.0, "at_least": false, "subject": "640 of 640", "passed": true}, {"name": "finite", "value": 0.0, "limit": 0.0, "at_least": false, "subject": null, "passed": true}, {"name": "update", "value": 1.569838789402777e-06, "limit": 0.0003, "at_least": false, "subject": null, "passed": true}, {"name": "steps", "value": 9.464833187225327e-08, "limit": 0.0003, "at_least": false, "subject": "step 4", "passed": true}, {"name": "tensor", "value": 4.1902792695255566e-05, "limit": 0.001, "at_least": false, "subject": "model.layers.2.self_attn.k_proj.bias", "passed": true}, {"name": "copies", "value": 0.0, "limit": 0.001, "at_least": false, "subject": null, "passed": true}, {"name": "logits", "value": 1.5460939626548833e-07, "limit": 0.0001, "at_least": false, "subject": null, "passed": true}, {"name": "loss", "value": 1.1920928955078125e-07, "limit": 0.0001, "at_least": false, "subject": null, "passed": true}], "phases": {"static check": 0.06904458899998644, "assets": 0.1153523729999506, "start": 16.60437448599987, "warm-up": 0.8662814429999344, "weights": 0.16732274699961636, "steps": 1.0632625520001966, "handover": 0.00548058200001833, "checks": 0.15588296500027354, "reference": 0.07629806700015251}, "handover_share": 0.005128062885891932, "communication": {"bytes_per_second": 383597992.69195306, "link_bytes": 704, "ledger": [{"rank": 0, "operation": "barrier", "group": "world", "calls": 1, "bytes": 0, "sent_bytes": 0, "wait_seconds": 0.00557605}, {"rank": 1, "operation": "barrier", "group": "world", "calls": 1, "bytes": 0, "sent_bytes": 0, "wait_seconds": 0.009691158}]}, "notices": [], "flags": [], "ranked": false, "mode": "profile", "profile": {"seconds": 1.052485498, "bubble_share": 0.004384908874060325, "slowest_rank": 0, "lanes": [{"rank": 0, "compute": 1.043811592, "communication": 0.001499336, "idle": 0.00717457, "peak_memory": 335331328, "spans": [[481, 3429, "idle", "barrier on the world group", 31], [3531, 4660, "idle", "barrier on the world group", 31], [4660, 6159, "communication", "barrier on the world group", 31], [58267, 108275, "compute", "backward", 18], [108476, 146476, "compute", "optimizer", 19], [222023, 322437, "compute", "backward", 18], [322731, 377499, "compute", "optimizer", 19], [453697, 523326, "compute", "backward", 18], [546240, 575699, "compute", "optimizer", 19], [666818, 743985, "compute", "backward", 18], [744232, 796337, "compute", "optimizer", 19], [894490, 960337, "compute", "backward", 18], [966803, 1013638, "compute", "optimizer", 19], [1049387, 1052485, "idle", "outside inner_steps", 0]]}, {"rank": 1, "compute": 1.040738804, "communication": 0.009691158, "idle": 0.002055536, "peak_memory": 334917632, "spans": [[0, 2055, "idle", "outside inner_steps", 0], [4660, 14344, "communication", "barrier on the world group", 31], [14456, 14463, "communication", "barrier on the world group", 31], [76139, 127504, "compute", "backward", 18], [127727, 174220, "compute", "optimizer", 19], [232418, 330210, "compute", "backward", 18], [330471, 371280, "compute", "optimizer", 19], [458015, 534885, "compute", "backward", 18], [535073, 589707, "compute", "optimizer", 19], [672354, 748891, "compute", "backward", 18], [749114, 811874, "compute", "optimizer", 19], [905939, 982990, "compute", "backward", 18], [983213, 1039488, "compute", "optimizer", 19]]}], "trace": "/tmp/h-released/traces/profiled-20261226-123219.json"}, "stand_ins": [], "output": ""}}');
INSERT INTO "local_runs" VALUES(3,'2026-12-26 12:33:06.178278','lazy.py','82c4b0a30ab2f8bbba373010a830ce0b1d6ddb0b4fccc86d7f1d2203eac32673','tiny','{"success": false, "error_code": "weight_mismatch", "error": "The work around step 5 of 5 looks skipped. The update check gave 0.189; the limit is 0.0003.", "fault": "submission", "seed": "42", "mfu": 0.0, "mfu_matmul": 0.0, "tps": 0.0, "total_tokens": 0, "wall_time_seconds": 0.4485737479999443, "diagnostics": {"strategy": {"dp_size": 1, "tp_size": 2, "pp_size": 1, "cp_size": 1}, "sandbox": "bubblewrap", "image": null, "link": "unthrottled", "season": "a410717c1b7b", "hardware": "Intel(R) Xeon(R) Processor @ 2.00GHz AVX512, 2 cores", "software": "python 3.11, torch 2.13.0+cpu, transformers 5.27.1, default attention, trainer 0ed12c2dbc71, stepjudge 6dcf367b6bbb", "peak_tflops": 0.012788253130380409, "parameters": 172704, "reference_cached": true, "calibrated": true, "checks": [{"name": "tokens", "value": 0.0, "limit": 0.0, "at_least": false, "subject": "640 of 640", "passed": true}, {"name": "finite", "value": 0.0, "limit": 0.0, "at_least": false, "subject": null, "passed": true}, {"name": "update", "value": 0.18909711297852005, "limit": 0.0003, "at_least": false, "subject": null, "passed": false}, {"name": "steps", "value": 1.0000000662126978, "limit": 0.0003, "at_least": false, "subject": "step 5", "passed": false}, {"name": "tensor", "value": 0.22569674318784452, "limit": 0.001, "at_least": false, "subject": "model.embed_tokens.weight", "passed": false}, {"name": "copies", "value": 0.0, "limit": 0.001, "at_least": false, "subject": null, "passed": true}, {"name": "logits", "value": 1.3577164526525078, "limit": 0.0001, "at_least": false, "subject": null, "passed": false}, {"name": "loss", "value": 0.0021778345108032227, "limit": 0.0001, "at_least": false, "subject": null, "passed": false}], "phases": {"static check": 0.055426936999992904, "assets": 0.1432797610000307, "start": 14.606643703000373, "warm-up": 0.45290071399995213, "weights": 0.1069063099998857, "steps": 0.4360027309999168, "handover": 0.012571017000027496, "checks": 0.11168079899971417, "reference": 0.05085259900033634, "calibration": 23.67027650199998}, "handover_share": 0.02802441528528561, "communication": {"bytes_per_second": 336077761.70897424, "link_bytes": 0, "ledger": []}, "notices": [], "flags": [], "ranked": true, "mode": "score", "profile": null, "stand_ins": [], "output": ""}}');
CREATE TABLE miners (
	uid INTEGER NOT NULL, 
	name VARCHAR(64) NOT NULL, 
	token_hash VARCHAR(64), 
	submitted_at DATETIME, 
	CONSTRAINT pk_miners PRIMARY KEY (uid), 
	CONSTRAINT uq_miners_name UNIQUE (name), 
	CONSTRAINT uq_miners_token_hash UNIQUE (token_hash)
);
INSERT INTO "miners" VALUES(1,'miner-1','e721c6122eeca2284a3b1b20611189870efb969f95ed4a671c04a5c9be10af63','2026-12-27 13:35:43.150501');
INSERT INTO "miners" VALUES(2,'miner-2','2c3e45a874eb14adda05634903410320c7e6aa9e65fb50aa13b1038321fc74f0','2026-12-27 13:35:43.586706');
INSERT INTO "miners" VALUES(3,'miner-3','857b1b5f708585290cb064483942209202542dc0c68efe297343d9c958e003a8','2026-12-27 13:35:11.363226');
INSERT INTO "miners" VALUES(4,'miner-4','298aecdddbbc6f21e59bbf6f2e28f8b73103ab98a7a01c1e76b8ddd345f8699c','2026-12-27 13:35:10.131988');
INSERT INTO "miners" VALUES(5,'miner-5','10b4682d38d8e5f3321ce05dd748ba11d703dfc060c0f011345dc8e36f6c73ad','2026-12-27 13:35:10.453917');
INSERT INTO "miners" VALUES(6,'miner-6',NULL,'2026-12-27 13:35:10.889827');
CREATE TABLE seasons (
	number INTEGER NOT NULL, 
	"key" VARCHAR(64) NOT NULL, 
	hparams JSON NOT NULL, 
	opened_at DATETIME NOT NULL, 
	heartbeat_at DATETIME, 
	submissions INTEGER NOT NULL, 
	crown JSON NOT NULL, 
	standard JSON, 
	CONSTRAINT pk_seasons PRIMARY KEY (number), 
	CONSTRAINT uq_seasons_key UNIQUE ("key")
);
INSERT INTO "seasons" VALUES(1,'first Xeon 0.0','{"device": "cpu", "dtype": "float32", "link": "unthrottled", "gradient_checkpointing": false, "benchmark_model_name": null, "benchmark_model_config": {"model_type": "qwen2", "hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 4, "num_key_value_heads": 4, "intermediate_size": 64, "vocab_size": 2048, "tie_word_embeddings": false}, "benchmark_model_init": "random", "benchmark_tokenizer_name": "english-2k", "benchmark_dataset_name": "python-docs", "benchmark_dataset_split": "train", "benchmark_data_samples": 10000, "benchmark_master_seed": 42, "benchmark_sequence_length": 16, "benchmark_batch_size": 8, "eval_steps": 5, "eval_timeout": 300.0, "ready_timeout": 120.0, "evaluation_runs": 2, "min_success_rate": 0.3, "block_time": 12.0, "min_blocks_between_commits": 0, "retry_seconds": 30.0, "known_file": null, "host_check_seconds": 21600.0, "host_tolerance": 0.25, "host_timeout": 60.0, "notes": null, "docker": {"num_gpus": 1, "gpu_ids": [], "share_gpu": false, "memory_limit": 8589934592, "shm_size": 1073741824, "scratch_size": 8589934592, "output_limit": 67108864, "process_limit": 4096}, "optimizer": {"lr": 0.0001, "weight_decay": 0.1, "betas": [0.9, 0.95]}, "verification": {"max_loss_difference": null, "min_params_changed_ratio": null, "weight_relative_error_max": null, "timer_divergence_threshold": null}, "mfu": {"gpu_peak_tflops": null, "cpu_peak_tflops": null, "max_plausible_mfu": null, "min_mfu": null}, "static_check": {"forbidden": [], "allowed": []}, "reference": {"micro_batch_tokens": 2048, "cache_size": 8589934592}, "adaptive_threshold": {"base_threshold": 0.01, "decay_percent": 0.05, "decay_interval_blocks": 100}, "netuid": null, "burn_rate": null, "burn_uid": null, "set_weights_interval_blocks": null, "reveal_blocks": null, "code_fetch_timeout": null, "max_evaluated_urls": null, "payment": null, "basilica": null}','2026-12-26 12:33:07.231935','2026-12-26 12:33:07.231935',1,'{"reigns": [{"number": 1, "score": 30.0, "since": "2026-12-26T12:33:07.485795Z", "gain": 0.0, "threshold": 0.01}], "contest": null}','{"hardware": "Xeon", "sandbox": "bubblewrap", "image": null, "software": "torch 2.13, 6dcf367b6bbb", "link": "unthrottled", "link_bytes_per_second": null, "known_file_seconds": null, "setup": "fbe29d33c1bcf1df1c8048876e1288883f57278ff39b64e47c03af14fe948d5a", "urls": [], "season_key": "first Xeon 0.0", "peak_tflops": null}');
INSERT INTO "seasons" VALUES(2,'second Xeon 0.0','{"device": "cpu", "dtype": "float32", "link": "unthrottled", "gradient_checkpointing": false, "benchmark_model_name": null, "benchmark_model_config": {"model_type": "qwen2", "hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 4, "num_key_value_heads": 4, "intermediate_size": 64, "vocab_size": 2048, "tie_word_embeddings": false}, "benchmark_model_init": "random", "benchmark_tokenizer_name": "english-2k", "benchmark_dataset_name": "python-docs", "benchmark_dataset_split": "train", "benchmark_data_samples": 10000, "benchmark_master_seed": 42, "benchmark_sequence_length": 16, "benchmark_batch_size": 8, "eval_steps": 5, "eval_timeout": 300.0, "ready_timeout": 120.0, "evaluation_runs": 2, "min_success_rate": 0.3, "block_time": 12.0, "min_blocks_between_commits": 0, "retry_seconds": 30.0, "known_file": null, "host_check_seconds": 21600.0, "host_tolerance": 0.25, "host_timeout": 60.0, "notes": null, "docker": {"num_gpus": 1, "gpu_ids": [], "share_gpu": false, "memory_limit": 8589934592, "shm_size": 1073741824, "scratch_size": 8589934592, "output_limit": 67108864, "process_limit": 4096}, "optimizer": {"lr": 0.0001, "weight_decay": 0.1, "betas": [0.9, 0.95]}, "verification": {"max_loss_difference": null, "min_params_changed_ratio": null, "weight_relative_error_max": null, "timer_divergence_threshold": null}, "mfu": {"gpu_peak_tflops": null, "cpu_peak_tflops": null, "max_plausible_mfu": null, "min_mfu": null}, "static_check": {"forbidden": [], "allowed": []}, "reference": {"micro_batch_tokens": 2048, "cache_size": 8589934592}, "adaptive_threshold": {"base_threshold": 0.01, "decay_percent": 0.05, "decay_interval_blocks": 100}, "netuid": null, "burn_rate": null, "burn_uid": null, "set_weights_interval_blocks": null, "reveal_blocks": null, "code_fetch_timeout": null, "max_evaluated_urls": null, "payment": null, "basilica": null}','2026-12-26 12:34:07.773522','2026-12-26 12:34:07.773522',10,'{"reigns": [{"number": 2, "score": 50.0, "since": "2026-12-26T12:34:07.898782Z", "gain": 0.0, "threshold": 0.01}, {"number": 3, "score": 52.0, "since": "2026-12-26T12:35:08.354111Z", "gain": 0.040000000000000036, "threshold": 0.040000000000000036}], "contest": [10, 1, 3, 1]}','{"hardware": "Xeon", "sandbox": "bubblewrap", "image": null, "software": "torch 2.13, 6dcf367b6bbb", "link": "unthrottled", "link_bytes_per_second": null, "known_file_seconds": null, "setup": "fbe29d33c1bcf1df1c8048876e1288883f57278ff39b64e47c03af14fe948d5a", "urls": [], "season_key": "second Xeon 0.0", "peak_tflops": null}');
CREATE TABLE submissions (
	number INTEGER NOT NULL, 
	id VARCHAR(32) NOT NULL, 
	season INTEGER NOT NULL, 
	position INTEGER NOT NULL, 
	miner_uid INTEGER NOT NULL, 
	code_hash VARCHAR(64) NOT NULL, 
	tree_hash VARCHAR(64), 
	file_name TEXT NOT NULL, 
	strategy JSON NOT NULL, 
	created_at DATETIME NOT NULL, 
	updated_at DATETIME NOT NULL, 
	status VARCHAR(20) NOT NULL, 
	queued_at DATETIME NOT NULL, 
	waited_seconds DOUBLE, 
	round INTEGER NOT NULL, 
	review JSON, 
	error_code TEXT, 
	error_message TEXT, 
	score DOUBLE, 
	spread DOUBLE, 
	scored_round INTEGER NOT NULL, 
	scored_runs INTEGER NOT NULL, 
	scored_host INTEGER, 
	held TEXT, 
	disqualified TEXT, 
	ranked_score DOUBLE, 
	CONSTRAINT pk_submissions PRIMARY KEY (number), 
	CONSTRAINT uq_submissions_season_tree_hash UNIQUE (season, tree_hash), 
	CONSTRAINT uq_submissions_id UNIQUE (id), 
	CONSTRAINT fk_submissions_season FOREIGN KEY(season) REFERENCES seasons (number), 
	CONSTRAINT fk_submissions_miner_uid FOREIGN KEY(miner_uid) REFERENCES miners (uid), 
	CONSTRAINT fk_submissions_code_hash FOREIGN KEY(code_hash) REFERENCES code (sha256), 
	CONSTRAINT fk_submissions_scored_host FOREIGN KEY(scored_host) REFERENCES hosts (id)
);
INSERT INTO "submissions" VALUES(1,'f37789e12a8b',1,1,1,'9a88ebcbb8047a9d8f15d89f2643b94c8ae0895192eabcc3386ba1a91e5cb23d','978f484c274610bf054929601806ebc5aad12ec07dc4b46689dc428967b9de20','miner-1.py','{"dp_size": 1, "tp_size": 1, "pp_size": 1, "cp_size": 1}','2026-12-26 12:33:07.485795','2026-12-26 12:33:07.728551','finished','2026-12-26 12:33:07.485795',0.057952,1,NULL,NULL,NULL,30.0,3.33333333333333328707e-02,1,2,1,NULL,NULL,30.0);
INSERT INTO "submissions" VALUES(2,'9762e069b65b',2,1,1,'e5bac1889b694ae6c55df35ebdbadda914bdeb4d6f4e52f438a922f1ff6e05f3','267ad33520568712de33c828cac27bb22af6ada1603287fc7743708283b50187','miner-1.py','{"dp_size": 1, "tp_size": 1, "pp_size": 1, "cp_size": 1}','2026-12-26 12:34:07.898782','2026-12-26 12:34:08.172985','finished','2026-12-26 12:34:07.898782',0.07328,1,NULL,NULL,NULL,50.0,0.04,1,2,1,NULL,NULL,50.0);
INSERT INTO "submissions" VALUES(3,'34f34f28a0ed',2,2,2,'f94f69149f7f444bf20f5a4b7c2f8e6430f2c8e7cd4f11f86a8757a06e40a613','53c7d914b404529dd577beea8636bdecb43173035fe44aceff4d3a5d1fadbae4','miner-2.py','{"dp_size": 1, "tp_size": 1, "pp_size": 1, "cp_size": 1}','2026-12-26 12:35:08.354111','2026-12-26 12:35:08.944352','finished','2026-12-26 12:35:08.354111',0.080222,1,NULL,NULL,NULL,52.0,1.92307692307692318367e-02,1,2,1,NULL,NULL,52.0);
INSERT INTO "submissions" VALUES(4,'4fd98fa058a6',2,3,3,'a4e0072aa1f040bc060ada0dc612380e76d0daab02c361eff8657b9af354fd92','ab06aa87ec85c72247d63e484a2f2445b2c5410f2adf6f58b750a36959815fd8','miner-3.py','{"dp_size": 1, "tp_size": 1, "pp_size": 1, "cp_size": 1}','2026-12-27 13:35:09.384810','2026-12-27 13:35:09.536476','finished','2026-12-27 13:35:09.384810',0.043379,1,NULL,NULL,NULL,53.0,3.77358490566037721447e-02,1,2,1,NULL,NULL,53.0);
INSERT INTO "submissions" VALUES(5,'48d66860791c',2,4,4,'da9f238285e42843e521e445568af171cfb6cba91bc304ddf94a867168df07cf','f3fcd712b69b80922e83ea1eab7087c6de900ffb0edb19f566601f989bec7384','miner-4.py','{"dp_size": 1, "tp_size": 1, "pp_size": 1, "cp_size": 1}','2026-12-27 13:35:09.895596','2026-12-27 13:35:09.991781','failed_evaluation','2026-12-27 13:35:09.895596',0.040278,1,NULL,'weight_mismatch','weight_mismatch: The work around step 5 of 5 looks skipped. The update check gave 0.189; the limit is 0.0003.',NULL,NULL,1,0,NULL,NULL,NULL,NULL);
INSERT INTO "submissions" VALUES(6,'2a7980d0046d',2,5,4,'22fc7ec641b053d6d46e78bbd2b272d56248ad24b2d01e316b7d2b5160725849','ff9f0f054ee5220c8ae7ffe16d5a3368bff4ecb4b97d4dd654ee15f4d20b4372','miner-4.py','{"dp_size": 1, "tp_size": 1, "pp_size": 1, "cp_size": 1}','2026-12-27 13:35:10.131988','2026-12-27 13:35:10.299654','failed_evaluation','2026-12-27 13:35:10.131988',0.038728,1,NULL,'execution_failed','execution_failed: its miner can see the details with `stepjudge status`.',NULL,NULL,1,0,NULL,NULL,NULL,NULL);
INSERT INTO "submissions" VALUES(7,'f15af69c1c29',2,6,5,'fdc8cc768f1ab072165b6bca1c29b27ebeb9cf6560af0f6d8b3c7a970dc8ebb9','011a92e45a38f299770d3b6d7c6fca93f0a91cfaa9de77d09cc5a31bfb05077e','miner-5.py','{"dp_size": 1, "tp_size": 1, "pp_size": 1, "cp_size": 1}','2026-12-27 13:35:10.453917','2026-12-27 13:35:10.714908','finished','2026-12-27 13:35:10.453917',0.039724,1,NULL,NULL,NULL,70.0,1.42857142857142852682e-02,1,2,1,'900 MB went over NVLink, around the throttled link.',NULL,NULL);
INSERT INTO "submissions" VALUES(8,'7bb4d454555d',2,7,6,'c5a3f84cce5bb20dfbf218a9f3409dc3494812b47b374a04f85ea0220c691f42','17d2d4eb7dbe23cc332a8e4588bc6dabc612ecf35a4388424f054d6c2b722b4a','miner-6.py','{"dp_size": 1, "tp_size": 1, "pp_size": 1, "cp_size": 1}','2026-12-27 13:35:10.889827','2026-12-27 13:35:11.213645','finished','2026-12-27 13:35:10.889827',0.045805,1,NULL,NULL,NULL,80.0,1.24999999999992890235e-03,1,2,1,NULL,'It went around the link.',NULL);
INSERT INTO "submissions" VALUES(9,'e7f79611a432',2,8,3,'080daf3a6aad2120d24c9323456e5128de0e8ad98d90e213bef5c7e46ed56b27','e7516a7d01716288af1302b0a50baf14d01d76890849a170412af23ad9288ab2','miner-3.py','{"dp_size": 1, "tp_size": 1, "pp_size": 1, "cp_size": 1}','2026-12-27 13:35:11.363226','2026-12-27 13:35:42.968447','finished','2026-12-27 13:35:42.783913',0.05297,2,NULL,NULL,NULL,22.0,2.27272727272727279035e-02,2,2,1,NULL,NULL,22.0);
INSERT INTO "submissions" VALUES(10,'aa1ccd420d12',2,9,1,'15f89f4c34e60d3ec4459889a3cbe2d5a6b79450bbbad3d6c33b930737cb7776','1784f7f804a6e64d888c3f30adc5a6e0d7083c00d24c51888a7533964aa7d220','miner-1.py','{"dp_size": 1, "tp_size": 1, "pp_size": 1, "cp_size": 1}','2026-12-27 13:35:43.150501','2026-12-27 13:35:43.325081','finished','2026-12-27 13:35:43.150501',0.049645,1,NULL,NULL,NULL,54.0,3.7037037037037034981e-02,1,2,1,NULL,NULL,54.0);
INSERT INTO "submissions" VALUES(11,'32396e1f06d6',2,10,2,'c9a5c9f5c06850d600e23c4c9f444d28a8af804d6673c51940d50df45f737b4c','1cf848fe39f6054b4b017cf96edc21adebfec4c7017355a515633071e923bc9b','miner-2.py','{"dp_size": 1, "tp_size": 1, "pp_size": 1, "cp_size": 1}','2026-12-27 13:35:43.586706','2026-12-27 13:35:43.586706','pending','2026-12-27 13:35:43.586706',NULL,1,NULL,NULL,NULL,NULL,NULL,0,0,NULL,NULL,NULL,NULL);
CREATE INDEX ix_submissions_season_ranked_score ON submissions (season, ranked_score);
CREATE INDEX ix_submissions_season_created_at ON submissions (season, created_at);
CREATE INDEX ix_submissions_season_position ON submissions (season, position);
CREATE INDEX ix_submissions_season_status_queued_at ON submissions (season, status, queued_at);
CREATE INDEX ix_submissions_miner_uid_created_at ON submissions (miner_uid, created_at);
CREATE INDEX ix_submissions_code_hash ON submissions (code_hash);
CREATE INDEX ix_judgings_submission ON judgings (submission);
CREATE INDEX ix_judgings_duel ON judgings (duel);
CREATE INDEX ix_judgings_state_ended_at ON judgings (state, ended_at);
COMMIT;
