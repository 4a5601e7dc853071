import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from analysis.formats.result_folder import load_summary
from bench.synthetic import STORED
from tracing import stacks
from tracing.capture.reader import CaptureReader, DamagedCapture
from tracing.classification import classify, implementation
from tracing.classification.late_samples import without_irq_enable_frames
from tracing.profile import build_profile
from tracing.tally import Counts, Tally

LATER = STORED.parent / "format-1-c42e4d9" / "run"
FILES = {"c": "libc.so.6", "crypto": "libcrypto.so.3", "ssl": "libssl.so.3", "k": "kernel"}
FILES |= {"go": "wireguard-go", "vpn": "openvpn", "wolf": "libwolfssl.so.35"}


def frames(text):
    pairs = (word.replace("+", " ").split("@") for word in text.split())
    return ("openvpn", "main [openvpn]", *(stacks.frame(name, FILES[file]) for name, file in pairs))


@pytest.mark.parametrize(
    ("stack", "label"),
    [
        ("memcpy@c", "openvpn"),
        ("EVP_EncryptUpdate@crypto 0x10@crypto memcpy@c", "crypto/encrypt"),
        ("EVP_CipherInit_ex@crypto OSSL_PARAM_locate@crypto strcmp@c", "crypto/setup"),
        ("RAND_bytes@crypto EVP_EncryptUpdate@crypto", "crypto/setup"),
        ("EVP_MAC_update@crypto", "crypto/hmac"),
        ("BIO_read@crypto 0x20@ssl EVP_DecryptUpdate@crypto", "control-channel"),
        ("ERR_clear_error@crypto", "control-channel"),
        ("~tls_multi_process@vpn memcpy@c", "control-channel"),
        ("~evp_cipher_init_internal@crypto", "crypto/setup"),
        ("~GCM+get_ctx_params@crypto", "crypto/setup"),
        ("~HMAC+init@crypto ~HMAC+set_ctx_params@crypto OSSL_PARAM_locate@crypto", "crypto/hmac"),
        ("~digest+update@crypto ~SHA-3+(scalar)@crypto", "crypto/hmac"),
        ("0x10@crypto ~BLAKE2b+(scalar)@crypto", "crypto/hmac"),
        ("ossl_sm3_update@crypto", "crypto/hmac"),
        ("RAND_bytes@crypto ~SHA-256+(AVX2)@crypto", "crypto/setup"),
        ("~HMAC-DRBG+generate@crypto", "crypto"),
        ("~AES-CBC-HMAC-SHA1+glue@crypto", "crypto"),
        ("EVP_DecryptUpdate@crypto ~Poly1305+(NEON)@crypto", "crypto/decrypt"),
        ("SSL_read@ssl ~SHA-256+(AVX2)@crypto", "control-channel"),
        ("~hmac_ctx_reset@vpn", "openvpn"),
        # Libraries that are linked into the program. A jump can remove the outer frames.
        ("openvpn_encrypt@vpn memcpy@c", "openvpn/outgoing"),
        ("openvpn_encrypt@vpn asm_exc_page_fault@k", "kernel-other"),
        ("openvpn_decrypt@vpn mbedtls_gcm_update@vpn gcm_mult@vpn", "crypto/decrypt"),
        ("mbedtls_internal_sha256_process@vpn", "crypto/hmac"),
        ("mbedtls_ctr_drbg_random@vpn mbedtls_aesni_crypt_ecb@vpn", "crypto/setup"),
        ("mbedtls_ssl_read@vpn mbedtls_gcm_update@vpn", "control-channel"),
        ("encrypt_sign@vpn psa_aead_update@vpn", "crypto/encrypt"),
        ("wolfSSL_EVP_CipherUpdate@vpn wc_AesCbcDecrypt@vpn", "crypto/decrypt"),
        ("wc_HmacUpdate@vpn Transform_Sha256@vpn", "crypto/hmac"),
        ("wolfSSL_read@vpn wc_AesGcmDecrypt@vpn", "control-channel"),
        ("0x10@vpn wolfSSL_ERR_clear_error@wolf", "control-channel"),
        ("0x10@vpn wolfSSL_want@wolf", "control-channel"),
        ("evp_cipher_init_internal@vpn OSSL_PARAM_locate@vpn", "crypto/setup"),
        ("hmac_update@vpn sha256_block_data_order_shaext@vpn", "crypto/hmac"),
        ("ossl_gcm_stream_update@vpn aesni_gcm_encrypt@vpn", "crypto"),
        # Steered packets are received in an interrupt, whatever ran.
        ("EVP_EncryptUpdate@crypto sysvec_call_function_single@k net_rx_action@k", "network-stack"),
        ("read@c do_syscall_64@k tun_chr_read_iter@k", "tun-io"),
        ("sendto@c udp_sendmsg@k", "socket-io"),
        ("sendto@c udp_sendmsg@k ip_send_skb@k net_rx_action@k", "network-stack"),
        ("poll@c schedule@k", "event-wait"),
        ("EVP_EncryptUpdate@crypto asm_sysvec_apic_timer_interrupt@k", "kernel-other"),
        ("ovpn_net_xmit@k ovpn_aead_encrypt@k aes_gcm_enc_update@k", "crypto/encrypt"),
        ("wg_packet_encrypt_worker@k", "openvpn/encrypting"),
        ("wg_packet_decrypt_worker@k chacha20poly1305_crypt_sg_inplace@k", "crypto/decrypt"),
        ("net_rx_action@k wg_packet_rx_poll@k", "openvpn"),
        ("wg_packet_tx_worker@k udp_tunnel_xmit_skb@k", "network-stack"),
        ("golang.org/x/crypto/chacha20poly1305.(*chacha20poly1305).Seal@go", "crypto/encrypt"),
        (
            "device.(*Device).RoutineHandshake@go golang.org/x/crypto/x.(*y).Open@go",
            "control-channel",
        ),
        ("syscall.Syscall@go do_syscall_64@k __x64_sys_sendmsg@k", "socket-io"),
        ("runtime.mcall@go runtime.park_m@go runtime.futex@go do_futex@k", "event-wait"),
    ],
)
def test_a_stack_gets_its_label(stack, label):
    assert classify.label_of(frames(stack)) == label


@pytest.mark.parametrize(
    "entry",
    [
        "apic_timer_interrupt",  # x86 in Linux 5.7
        "common_interrupt",
        "asm_common_interrupt",
        "asm_exc_xen_hypervisor_callback",
        "asm_fred_entrypoint_user fred_extint",
        "asm_fred_entrypoint_kernel fred_sysvec_apic_timer_interrupt",
        "el0_irq_naked",  # aarch64 in Linux 5.10
        "el0_irq_compat",
        "el1_irq",
        "el0t_32_irq",
        "el1h_64_fiq",
        "__irq_usr",
        "__irq_exit_rcu",
    ],
)
def test_no_kernels_interrupt_counts_as_the_crypto_that_it_interrupts(entry):
    interrupt = " ".join(f"{name}@k" for name in (*entry.split(), "handle_softirqs"))
    for crypto in ("EVP_EncryptUpdate@crypto", "ovpn_aead_decrypt@k"):
        assert classify.label_of(frames(f"{crypto} {interrupt}")) == "kernel-other"


def test_a_system_call_through_fred_is_no_interrupt():
    stack = "sendto@c asm_fred_entrypoint_user@k fred_entry_from_user@k do_syscall_64@k"
    assert classify.label_of(frames(stack)) == "socket-io"


def test_polling_in_a_thread_is_the_receivers_work_as_it_is_in_a_softirq():
    for poller in ("net_rx_action", "napi_threaded_poll_loop"):
        assert not classify.is_senders_work(frames(f"{poller}@k wg_packet_rx_poll@k"))


@pytest.mark.parametrize(
    ("held", "late"),
    [
        ("poll@c schedule@k __schedule@k", "finish_task_switch.isra.0@k"),
        ("poll@c __schedule@k", "finish_task_switch@k _raw_spin_unlock_irq@k"),
        ("write@c el0_svc@k try_to_wake_up@k", "_raw_spin_unlock_irqrestore@k"),
        ("sendto@c __local_bh_enable_ip@k do_softirq@k", "__do_softirq@k handle_softirqs@k"),
        ("sysvec_apic_timer_interrupt@k", "__irq_exit_rcu@k handle_softirqs@k"),
        ("el1h_64_irq@k el1_interrupt@k", "irq_exit_rcu@k call_on_irq_stack@k ____do_softirq@k"),
        ("__irq_svc@k", "irq_exit@k call_with_stack@k __do_softirq@k"),
        ("poll@c irq_exit@k", "__do_softirq@k"),  # nothing else shows that it is an interrupt
        ("poll@c finish_task_switch@k __mmdrop@k", ""),
        ("poll@c _raw_spin_unlock_irqrestore@k", ""),  # its caller is not known
        ("finish_task_switch@vpn", ""),
    ],
)
def test_a_late_sample_goes_to_the_caller_that_held_interrupts_off(held, late):
    whole = frames(f"{held} {late}")
    assert without_irq_enable_frames(whole) == frames(held)
    assert classify.label_of(whole) == classify.label_of(frames(held))


def test_stored_results_list_no_function_that_only_turns_interrupts_on():
    late = {"_raw_spin_unlock_irqrestore", "finish_task_switch"}
    stored = json.loads((LATER / "result.json").read_text())["ends"]["server"]["profile"]
    assert late <= {function["name"] for function in stored["functions"][:10]}
    summary = load_summary(LATER)
    profile = summary.result.profiles["server"]
    assert not late & {function.name for function in profile.functions if function.self_share}
    assert profile.shares == stored["shares"]
    assert sum(summary.steps["server"], stacks.Stacks()) == summary.stacks["server"]


def test_a_packet_budget_divides_time_by_packets():
    found = stacks.Stacks(
        {(0, frames("EVP_EncryptUpdate@crypto")): 100, (0, frames("poll@c")): 300}
    )
    counts = Counts(period_ns=2 * 10**6, window_ns=10**9, bystanders={0: {"idle": 100}})
    profile = build_profile(Tally(counts, found), packets_per_second=10_000)
    assert profile.crypto_share == 0.25
    assert profile.per_packet["crypto"] == pytest.approx(20_000)
    assert profile.share_error["crypto"] == pytest.approx(0.0447, abs=0.0005)
    assert sum(profile.cores["0"].values()) == pytest.approx(1)


@pytest.mark.parametrize(("leaf", "known"), [("0x10@crypto", False), ("sendto@c", True)])
def test_stacks_that_break_before_they_show_their_category_give_no_shares(leaf, known):
    broken = ("openvpn", stacks.BROKEN, frames(leaf)[-1])
    found = stacks.Stacks({(0, frames("EVP_EncryptUpdate@crypto")): 100, (0, broken): 100})
    counts = Counts(period_ns=10**6, window_ns=10**9, bystanders={0: {}})
    assert build_profile(Tally(counts, found), 10_000).crypto_share == (0.5 if known else None)


def test_too_few_samples_give_no_shares():
    tally = Tally(
        Counts(period_ns=10**6, window_ns=10**9, bystanders={0: {}}),
        stacks.Stacks({(0, frames("poll@c")): 9}),
    )
    profile = build_profile(tally, 10)
    assert profile.crypto_share is None and "too few samples" in profile.unknown


@pytest.mark.parametrize(
    ("architecture", "code", "kind"),
    [
        ("x86_64", "660f38dcc1c3", "aes"),
        ("x86_64", "c5fdfec1c3", "vector"),
        ("x86_64", "4801d8c3660f38dcc1", "scalar"),  # the AES instruction is past its return
        ("x86_64", "62f27548dcc2c3", "aes"),  # with 512 bits, which Capstone cannot decode
        ("aarch64", "2048284e", "aes"),
        ("aarch64", "0000a104", "vector"),  # SVE
        ("armv7", "500100f3", "vector"),
    ],
)
def test_instructions_tell_the_implementation(architecture, code, kind):
    assert implementation.kind_of_code(bytes.fromhex(code), 0, architecture) == kind


@pytest.mark.parametrize(
    ("hottest", "ending"),
    [
        ("~ChaCha20 (AVX2) [libcrypto.so.3]", "function is ~ChaCha20 (AVX2) in libcrypto.so.3"),
        ("0x1375a0 [libcrypto.so.3]", "function is at 0x1375a0 in libcrypto.so.3"),
        ("chacha_8block_xor [kernel:chacha]", "function is chacha_8block_xor in the kernel"),
        (None, "in scalar code"),
    ],
)
def test_the_evidence_names_the_hottest_function(hottest, ending):
    assert implementation.judge({"vector": 20}, hottest).evidence.endswith(ending)


def test_folded_stacks_survive_a_round_trip():
    text = (STORED / "client.folded").read_text()
    assert stacks.to_folded(stacks.from_folded(text.replace("\n", "\r\n"))) == text


@given(st.integers(1, 3), st.binary(max_size=96))
def test_a_hostile_capture_is_only_damaged(kind, body):
    record = kind.to_bytes(4, "little") + len(body).to_bytes(4, "little") + body
    try:
        assert len(list(CaptureReader().feed(record))) <= len(body) + 1
    except DamagedCapture as error:
        assert str(kind) in str(error)
